"""A pytest plugin that leaves out the tests which passed in an earlier run.

After a run with no extras, what is left is exactly the tests that skipped for want of one.
"""

import os
from pathlib import Path

PASSED = Path(os.environ["PASSED_TESTS"])
passed_now = []


def pytest_collection_modifyitems(config, items):
    passed = set(PASSED.read_text("utf-8").splitlines()) if PASSED.exists() else set()
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
    items[:] = [item for item in items if item.nodeid not in passed]


def pytest_runtest_logreport(report):
    if report.when == "call" and report.passed:
        passed_now.append(f"{report.nodeid}\n")


def pytest_sessionfinish(session):
    if not hasattr(session.config, "workerinput"):  # xdist's workers report to the main process.
        with PASSED.open("a", encoding="utf-8") as file:
            file.writelines(passed_now)
