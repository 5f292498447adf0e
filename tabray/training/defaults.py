"""Default settings, from the table's profile alone."""

import numpy as np

from tabray.features.combinations import CombinationSettings
from tabray.features.encoder import Encodings
from tabray.features.ids import IdSettings
from tabray.features.numbers import NumberSettings
from tabray.features.profile import Profile
from tabray.features.statistics import Statistic
from tabray.network.network import NetworkSettings
from tabray.training.recipe import Recipe, TrainingSettings


def default_recipe(profile: Profile) -> Recipe:
    statistic: Statistic = "ordered" if profile.time else "kfold"
    ids = {name: IdSettings(statistic) for name in profile.ids}
    numbers = {
        field.name: NumberSettings("periodic" if field.period else "ple")
        for field in profile.fields.numbers
    }
    batch_size = int(np.clip(2 ** round(np.log2(2 * np.sqrt(profile.n_rows))), 64, 4096))
    epochs = float(np.clip(round(3000 / np.sqrt(profile.n_rows)), 1, 100))
    return Recipe(
        Encodings(ids, numbers, CombinationSettings(statistic)),
        NetworkSettings(),
        TrainingSettings(epochs=epochs, batch_size=batch_size),
    )
