"""`tabray recommend`: each user's best items, on Ray Data if there is a cluster."""

from tabray.commands.predict import write_outputs
from tabray.config.prediction import Recommendation
from tabray.logs import logger
from tabray.models.recommenders.choice import recommender_for
from tabray.models.recommenders.recommender import ListOptions


def recommend(wanted: Recommendation) -> None:
    options = ListOptions(wanted.k, wanted.model, wanted.include_seen, wanted.exact, wanted.csv)
    write_outputs(
        wanted,
        lambda saved: recommender_for(saved, options, wanted.data, wanted.items, logger.warning),
    )
