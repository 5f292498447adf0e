"""The network's share of the preparation, done once for any number of trials."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from tabray.features.block import Block
from tabray.features.class_counts import class_keys
from tabray.features.combinations import choose_combinations
from tabray.features.encoder import place_new_rows, place_training_rows
from tabray.features.profile import Profile
from tabray.features.rows import Handle, Rows
from tabray.features.tally import Tally
from tabray.table.split import Part
from tabray.training.job import TrainingData
from tabray.workflows.engine import Engine, run_one
from tabray.workflows.survey import Survey
from tabray.workflows.tallies import gather_tallies


def encode(
    surveyed: Survey, n_combinations: int, max_ids: int, engine: Engine, counts_classes: bool = True
) -> TrainingData:
    profile = surveyed.findings.profile
    engine.say("Choosing combinations of columns")
    choose = partial(choose_combinations, surveyed.sample, profile, n_combinations)
    keys = run_one(engine, choose)
    of_classes = class_keys(profile) if counts_classes else []
    gathered = gather_tallies(surveyed.rows, keys + of_classes, profile.labels, max_ids, engine)
    profile = replace(profile, keys=(*profile.keys, *(key for key, _ in gathered)))
    tallies = (*surveyed.tallies, *(handle for _, handle in gathered))
    engine.say(f"Encoding, with {len(keys)} combinations")
    return place_rows(surveyed.rows, profile, tallies, engine)


def place_rows(
    rows: Rows, profile: Profile, tallies: tuple[Handle[Tally], ...], engine: Engine
) -> TrainingData:
    def place(part: Part, table: pa.Table) -> pa.Table:
        block, known = Block.from_arrow(table).labelled(part), [handle.get() for handle in tallies]
        if part == Part.TRAIN:
            return place_training_rows(block, profile, known).to_arrow()
        return place_new_rows(block, profile, [tally.totals for tally in known]).to_arrow()

    train, valid = (engine.map(rows, partial(place, p)) for p in (Part.TRAIN, Part.VALID))
    return TrainingData(profile, tallies, train, valid)
