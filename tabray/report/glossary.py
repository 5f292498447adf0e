"""What the names of encoders, statistics and aggregates mean, in a few words for the page."""

ENCODERS = {
    "embedding": "a learned vector for each id",
    "hash": "learned vectors that ids share by their hash",
    "qr": "two small tables of vectors, of which each id has a pair of its own",
    "onehot": "an indicator for each frequent id",
    "semantic": "vectors that items with similar content share",
    "ple": "a learned line through the number's quantiles",
    "bins": "a learned vector for each range of the number",
    "periodic": "sines and cosines of the number",
    "cdf": "the number's rank among the training rows",
    "log": "the number's logarithm",
    "standard": "the number, centred and scaled",
    "words": "the mean of a learned vector for each word",
    "pairs": "the same for words and for pairs of words",
    "mean": "the mean of the listed ids' vectors",
    "attention": "the listed ids' vectors, weighted by their likeness to the row's item",
    "components": "the vector's principal components",
}
STATISTICS = {
    "kfold": "the id's mean target in the other folds of the training rows",
    "ordered": "the id's mean target in earlier rows: by time, or in random permutations",
    "analytic": "the mean of `ordered` over all permutations",
    "beta": "the same as `kfold`, with its uncertainty",
    "holdout": "the id's mean target in rows that are set aside",
    "loo": "the id's mean target in all other rows",
    "noisy_loo": "the same as `loo`, with noise",
    "greedy": "the id's mean target in all rows",
    "count": "only how many rows have the id",
}
AGGREGATES = {
    "shares": "what is known of the same id in another column",
    "timeline": "the id's targets near the row's time",
    "means": "the id's mean of other numbers",
    "cooccurrence": "which other ids the id occurs with",
    "distinct": "how many other ids the id occurs with",
}
TERMS = ENCODERS | STATISTICS | AGGREGATES
