"""Generated logs of positives, and tables of labelled queries."""

import numpy as np
import pandas as pd

import tabray

N_KINDS, PER_KIND = 8, 25
QUICK = {"training.epochs": 4, "training.evaluations": 2, "ials.factors": 8, "ials.alpha": 4}


def purchases(n_users=400, n_events=14, seed=0, first_user=0):
    """Each user buys mostly one kind: the user's number modulo `N_KINDS`, as an item's kind is."""
    rng = np.random.default_rng(seed)
    users = first_user + np.arange(n_users).repeat(n_events)
    kinds = np.where(rng.random(len(users)) < 0.9, users, rng.integers(99, size=len(users)))
    items = kinds % N_KINDS + N_KINDS * (PER_KIND * rng.random(len(users)) ** 2).astype(int)
    return pd.DataFrame({"user": users, "item": [f"i{item}" for item in items]})


def kinds_of(items):
    return items.str[1:].astype(int) % N_KINDS


def catalogue(numbers):
    items = pd.Series([f"i{number}" for number in numbers])
    return pd.DataFrame({"item": items, "kind": "kind " + kinds_of(items).astype(str)})


def own_share(lists):
    """The share of the listed items that are of their user's kind."""
    return (kinds_of(lists["item"]) == lists["user"] % N_KINDS).mean()


def fit_log(log, out, set=(), **options):
    options = {"user": "user", "item": "item", "quiet": True, **options}
    return tabray.fit(log, out=out, set=QUICK | dict(set), **options)


def searches(n_queries=300, n_rows=20, seed=0):
    """Grades from 0 to 3, by an item's own quality and a price, on top of each query's level."""
    rng, n = np.random.default_rng(seed), n_queries * n_rows
    queries, items = np.arange(n_queries).repeat(n_rows), rng.integers(60, size=n)
    price = rng.normal(size=n)
    appeal = np.sin(items) - 0.5 * price + rng.normal(size=n_queries)[queries]
    grades = np.digitize(appeal + rng.normal(0, 0.5, n), [0, 1, 2])
    frame = pd.DataFrame({"q": queries, "item": items, "price": price, "grade": grades})
    return frame.assign(item="i" + frame["item"].astype(str)).sample(frac=1, random_state=0)
