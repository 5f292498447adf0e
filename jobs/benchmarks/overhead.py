"""The wall time that a search spends on each trial outside training and scoring.

    python jobs/benchmarks/overhead.py [--trials 40]

Trials run one at a time on generated clicks. The overhead is the time from the first one's start
to the last one's end, less what they spent training and scoring. It includes starting Tune.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import optuna
from workloads import CLICK_IDS, print_header, print_row, run_command, write_clicks

from tabray.tuning.journal import JOURNAL_FILE, open_journal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40)
    n_trials = parser.parse_args().trials
    with TemporaryDirectory() as scratch:
        data, out = Path(scratch) / "clicks", Path(scratch) / "run"
        write_clicks(data, 3000)
        settings = {"data": str(data), "target": "click", "categorical": list(CLICK_IDS)}
        settings |= {"trials": str(n_trials), "trials_at_once": "1", "baseline": "false"}
        run_command("search", settings | {"training.epochs": 2}, out)
        storage = open_journal(out / "trials" / JOURNAL_FILE)
        trials = optuna.load_study(study_name="network", storage=storage).trials
    first, last = trials[0].datetime_start, trials[-1].datetime_complete
    assert first and last
    span, working = (last - first).total_seconds(), sum(t.user_attrs["seconds"] for t in trials)
    print_header(["Trials", "Settings", "Seconds", "Training and scoring", "Overhead a trial"])
    overhead = (span - working) / len(trials)
    print_row(
        [len(trials), len(trials[0].params), f"{span:.1f}", f"{working:.1f}", f"{overhead:.2f}"]
    )


if __name__ == "__main__":
    main()
