# What the reference says beyond the code. Run `make reference` after an edit.

pages:
  commands: |
    DATA is a [table](../tables.md): a Parquet or CSV file, a folder, a glob or a cloud address. RUN is
    the [folder of a run](../runs.md#the-run-folder). A flag that "repeats" may be given several times.

    `tabray COMMAND --help` lists these flags too, and `tabray --version` gives the version. Progress
    goes to stderr. The exit status is 0 on success, 2 for a mistake in the input, and 1 for anything
    else, Ctrl-C included.
  settings: |
    Give a setting with `--set KEY=VALUE`, in a [job file](../runs.md#changing-settings) or in a
    [search space](../search.md#search-spaces). [Encoders](../encoders.md) explains the methods.

    The first five sections each set all the columns of one kind. For one column, write
    `columns.NAME.dim` in place of `categorical.dim`, and so on. The parts of a timestamp are named like
    `when:hour`, and a text's pretrained vector like `review:vector`. `columns.NAME.kind=categorical` is
    the same as the flag `--categorical NAME`.

    Some defaults depend on the table; "rows" are its training rows. Those marked † shrink on a wide
    table, to keep the network's input within a fixed size: `dim` and `number_dim` beyond 128 columns of
    a kind, and `bins` beyond 256. A run's `best.yaml` lists the values that it used.
  python: |
    [From Python](../python.md) has examples.

sections:
  categorical: Columns of ids.
  numeric: Columns of numbers, and the numbers taken from a timestamp.
  text: The words of text columns.
  history: Columns that hold lists of ids.
  vector: Vectors, pictures, and the pretrained vectors of text.
  combinations: The target statistics of two or three columns taken together.
  network: The shape of the network.
  training: How the network is trained.
  sizes: How [learned embedding sizes](../search.md#smaller-embeddings) are chosen.
  ensemble: The limits of the [ensemble](../search.md#the-ensemble) that a search ships.
  catboost: The [baseline](../verdict.md#the-baseline). From `depth` on, these are CatBoost's own parameters.
  lightgbm: The [extra baseline](../verdict.md#lightgbm). From `num_leaves` on, these are LightGBM's own parameters.
  popularity: A [baseline of a log](../ranking.md#the-models). In it and the next two, a setting that is unset is tuned.
  ials: The matrix factorisation that a log's network is compared with.
  ease: The item-to-item regression that a log's network is compared with.
  towers: The [network of a log](../ranking.md#the-models), which also takes some of the settings above.
  search: How a search runs. These go in a search-space file only.

# Defaults that depend on the table. {} stands for the field's own default.
defaults:
  categorical.statistic: &by_time "{}; `ordered` under `--time`"
  categorical.dim: "{} †"
  categorical.buckets: the number of values
  categorical.content: the only column with vectors
  numeric.encoder: "{}; [others for times](../encoders.md#times)"
  numeric.bins: "{} †"
  text.dim: "{} †"
  text.buckets: &by_size by the table's size, from 2¹⁰ to 2¹⁹
  history.dim: "{} †"
  history.buckets: *by_size
  history.item: the id column most like it
  combinations.statistic: *by_time
  network.members: 3, or 5 on a [small table of ids](../encoders.md#the-network); twice that under 40K rows
  network.taper: "{}; 0.5 from 40K rows"
  network.noise: "{}; 0.9 on a small table of ids"
  categorical.recency: &fading "{}; 6 under `--time`"
  categorical.lag: &lagging "{}; 0.06 under `--time`"
  combinations.recency: *fading
  combinations.lag: *lagging
  categorical.shares: &chosen "`auto` where [the training rows choose it](../aggregates.md#what-is-on-by-default), else {}"
  categorical.timeline: *chosen
  categorical.means: *chosen
  categorical.cooccurrence: *chosen
  categorical.distinct: *chosen
  combinations.timeline: *chosen
  network.number_dim: "{} †"
  training.epochs: 3000 / √rows, from 1 to 100. No more than pass over 2M rows, or than 3 under `--time` if that is more
  training.batch_size: "about 2√rows; from 40K rows, at least 512 and what makes 2,000 steps. At most 4,096, or [more on GPUs](../scaling.md#on-gpus). Half that if the query is a feature †"
  training.learning_rate: "{}; from 40K rows 0.006, or 0.004 under `--time`"
  training.embedding_learning_rate: "{}; 0.02 from 40K rows"
  training.weight_decay: "{}; 0.2 from 40K rows under `--time`"
  training.evaluations: "{}; from 40K rows as few as 4, so that validation stays cheap"
  training.list_rows: "{}; 16 if the query is a feature, and 1,024 for a log"
  training.embedding_decay: "{}; 2.5 if the query is a feature"
  training.patience: "{}; 4 from 40K rows"
  catboost.one_hot_max_size: "{}; 64 for a regression or under `--time`"

# A setting that is not here is described by the comment beside its field.
meanings:
  categorical.statistic: &statistic How a training row's [target statistic](../encoders.md#target-statistics) is computed
  categorical.permutations: &permutations How many random orders `ordered` averages. Under `--time` there is one order
  categorical.folds: &folds The number of folds for `kfold` and `beta`
  categorical.prior_weight: &prior How many rows the overall mean counts for
  categorical.recency: &recency "For `ordered` under `--time`: how often a row's weight halves, from the last training row back to the first"
  categorical.lag: &lag "For `ordered` under `--time`: the share of the rows just before a training row that it may not see"
  categorical.encoder: "[What an id becomes](../encoders.md#ids)"
  categorical.dim: The embedding's size, a [rule](../encoders.md#ids) for it, or [`learned`](../search.md#smaller-embeddings)
  categorical.buckets: "The rows for hashed ids: all ids under `hash`, else those beyond `max_ids`. Under `qr` it is the divisor, by default the square root of the number of values"
  categorical.content: The column that a [semantic id](../content.md#semantic-ids) is made from
  categorical.horizon: &horizon "For [aggregates](../aggregates.md) under `--time`: how long the model will be in use, as a share of the training rows' time"
  categorical.shares: "[The column that holds the same ids](../aggregates.md#shared-ids): its name, `auto` or `none`"
  categorical.timeline: "The time column for [the id's targets in time](../aggregates.md#an-id-in-time): its name, `auto` or `none`"
  categorical.means: "The number of which [the id's mean](../aggregates.md#numbers-per-id) is taken: its name, `auto` or `none`"
  categorical.cooccurrence: "The column whose ids [describe this one's](../aggregates.md#co-occurrence): its name, `auto` or `none`"
  categorical.distinct: "The column whose [distinct values are counted](../aggregates.md#co-occurrence) for each id: its name, `auto` or `none`"
  numeric.encoder: "[What a number becomes](../encoders.md#numbers)"
  numeric.bins: The most quantile bins for `ple` and `bins`
  text.dim: The size of a word's embedding
  text.buckets: The rows that words are hashed into
  text.encoder: "`words` embeds single words, and `pairs` adds pairs of neighbouring words"
  history.dim: The size of an id's embedding, if the history has a table of its own
  history.buckets: The rows that its ids are hashed into, if it has a table of its own
  history.encoder: How the ids' embeddings are [pooled](../content.md#histories)
  history.item: The id column whose embeddings it shares, or `none` for a table of its own
  vector.encoder: "`components` gives the network the vector's principal components"
  vector.dim: The most principal components
  combinations.statistic: *statistic
  combinations.permutations: *permutations
  combinations.folds: *folds
  combinations.prior_weight: *prior
  combinations.recency: *recency
  combinations.lag: *lag
  combinations.horizon: *horizon
  combinations.timeline: "`auto` gives a timeline to the combinations that the training rows chose for one"
  combinations.count: The most combinations that get a statistic
  network.width: The width of the first hidden layer
  network.depth: The number of hidden layers
  network.taper: Each layer's width, as a share of the one before
  network.dropout: The share of hidden units dropped in training
  network.norm: With `batch` normalisation, results depend on the number of workers
  network.activation: The hidden layers' activation
  network.members: The number of MLPs in the ensemble
  network.noise: The deviation of the noise on some members' inputs. At 0, no member has any
  network.interactions: Whether the network gets the dot products between embeddings
  network.embedding_dtype: How the saved model holds its embeddings. `int8` takes [a quarter of the bytes](../search.md#smaller-embeddings)
  network.number_dim: The size that `ple`, `bins` and `periodic` widen a number to
  training.epochs: Passes over the training rows. It may be a fraction
  training.batch_size: The rows in a step, over all workers
  training.learning_rate: AdamW's rate for the dense weights, with a short warm-up and a cosine schedule
  training.weight_decay: AdamW's decay of the dense weights
  training.embedding_learning_rate: The rate of the embeddings' row-wise Adam
  training.clip_norm: The largest norm of the dense gradient
  training.evaluations: How often a run is validated and checkpointed
  training.patience: Training stops after this many validations without a better loss
  training.precision: "`auto` is `bfloat16` where the GPU or CPU is fast at it, else `float32`"
  sizes.widest: The size that `learned` embeddings are first trained at
  sizes.tolerance: How much loss to accept for smaller embeddings. At 0.002, saving half the bytes may raise the loss by 0.1%
  sizes.max_mb: A cap on all the saved model's embeddings together, in MB
  catboost.rate_factor: Multiplies the learning rate that CatBoost picks
  catboost.max_trees: &trees The most trees for a target
  catboost.max_rows: &rows With more training rows than this, it gets a sample
  catboost.max_seconds: &seconds The most time to train, over all targets
  catboost.max_classes: With more classes than this, it grows simpler trees
  catboost.depth: The depth of a tree
  catboost.l2_leaf_reg: &l2 The L2 penalty on leaf values
  catboost.random_strength: How much noise is added to the scores of splits
  catboost.one_hot_max_size: Id columns with up to this many values are one-hot
  catboost.permutation_count: The number of random orders of the rows
  lightgbm.rate_factor: Multiplies a learning rate of 0.05
  lightgbm.max_trees: *trees
  lightgbm.max_rows: *rows
  lightgbm.max_seconds: *seconds
  lightgbm.num_leaves: The most leaves in a tree
  lightgbm.min_data_in_leaf: The fewest rows in a leaf
  lightgbm.lambda_l2: *l2
  lightgbm.feature_fraction: The share of the columns that a tree may use
  lightgbm.cat_smooth: How much categorical splits are smoothed, which matters for rare ids
  search.sampler: "`structured` is [tabray's own](../search.md#what-it-tries). `tpe` and `gp` are Optuna's. `random` also skips screening, `starts` and the portfolio"
  search.trials: The number of network trials, unless `--trials` or `--budget` is given. There are fewer if the space has nothing new left
  search.trial_rows: The most rows that the trial of the defaults trains on, over all epochs
  search.bytes_price: "[A penalty on size](../search.md#smaller-embeddings). At 0.002, a trial with twice the embedding bytes wins only if its loss is 0.2% lower"
  max_ids: The most values kept for each column or combination. [The rest are hashed](../scaling.md#large-tables)
