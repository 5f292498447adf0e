"""The keys of every record that tabray stores, whatever the code calls them.

Released runs depend on these names and on their order: never change or remove one. A key that
format 1 lacked is marked with `+`, and its field's default must mean the earlier behaviour.
"""

_STATISTIC = "statistic permutations folds prior_weight recency lag +horizon"
SCHEMAS = {
    # model/model.json
    "Manifest": "answers is_refitted +mostly_new +checksums +lists",
    "Lists": "models shipped metric baseline held_back",
    "Answer": "target mixtures shipped +held_back",
    "Mixture": "weights shift",
    "Target": "name task reason classes declared decimal text_labels spellings loss +nulls "
    "+quantiles +power",
    # model/profile.json
    "Profile": "n_rows time fields labels distributions keys spaces items n_updates +aggregates "
    "+catalogue",
    "Fields": "ids numbers bags vectors group weight +query +exposure",
    "Field": "column aspect",
    "Column": "name kind reason decimal date_format separator width d model typed_as_text "
    "+nulls +truths +clock +origin +is_binned +format +revision",
    "Weight": "column unit",
    "Label": "name task shares mean scale loss +reach +metric +quantiles +offsets +power",
    "Distribution": "quantiles borders mean deviation n_distinct n_missing",
    "KeyProfile": "key n_values n_rows most_frequent typical_log_count capped",
    "Factor": "name source position borders",
    "Aggregate": "column kind key sources value is_chosen needs_noise constants packed",
    "VectorSpace": "means deviations axes codebooks",
    # model/network/recipe.json and totals.safetensors
    "Recipe": "encodings network training",
    "Encodings": "ids numbers combinations texts histories vectors",
    "IdSettings": f"{_STATISTIC} encoder dim buckets dropout content +shares +timeline "
    "+means +cooccurrence +distinct",
    "NumberSettings": "encoder bins",
    "CombinationSettings": f"{_STATISTIC} count +timeline",
    "TextSettings": "dim buckets dropout encoder",
    "HistorySettings": "dim buckets dropout encoder item",
    "VectorSettings": "encoder dim",
    "NetworkSettings": "width depth taper dropout norm activation members views interactions "
    "number_dim +noise +embedding_dtype",
    "TrainingSettings": "epochs batch_size learning_rate weight_decay embedding_learning_rate "
    "embedding_decay clip_norm averaging evaluations patience precision +seed_offset +listwise "
    "+list_rows",
    "TowerRecipe": "encodings network training items towers",
    "TowerSettings": "negatives parts half_life",
    "Totals": "hashes sums rows common recent",
    # Checkpoints, trials, and the identity of a search
    "Evaluation": "step done loss n_rows seconds data_seconds +is_interim",
    "Fits": "fits",
    "Fit": "loss curve limits is_cut rate +caps",
    "Front": "cuts",
    "Cut": "sizes n_bytes rise",
    "Alternative": "column settings rise is_taken",
    "Range": "low high log",
    "SizeSettings": "widest tolerance max_mb",
    "CatBoostSettings": "rate_factor max_trees max_rows max_seconds +seed_offset +max_classes "
    "depth l2_leaf_reg random_strength one_hot_max_size permutation_count max_ctr_complexity",
    # Each target in result.json
    "TargetResult": "task metric test valid metrics difference verdict +conclusive +caveats "
    "shipped notes before +diagnosis +baseline +quantiles",
    "FoldResult": "rows test_times targets",
    "Diagnosis": "calibration bands",
    "Calibration": "predicted observed",
    "Band": "name n_rows losses",
    "Gain": "mean low high defaults",
    "Difference": "mean low high",
    "Before": "test shipped +by_ids",
    "Change": "n_rows before after",
}
# The user attributes that every trial has in the Optuna journal.
TRIAL_ATTRIBUTES = ("role", "state", "seconds", "cpu_seconds", "n_bytes", "is_over_cap")
