"""The pytest plugin: the fixture ``perf_budget``, saved baselines, and a summary.

pytest loads this into every run of everyone who has perfev installed. So it imports the rest only for a test that uses
the fixture, or for a run that is given one of the options.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from perfev.frontends.pytest_plugin.budget import PerfBudget

PROPERTY = "perfev"
"""The name under which a test's results go into its report, which is how they get back from a worker of xdist."""


def pytest_addoption(parser: pytest.Parser) -> None:
    baseline = "the file of saved counts; perfev-baseline.json in the root folder by default"
    tolerance = "how far a count may exceed its baseline; 5%% by default"
    require = "fail a perf_budget that cannot be checked, instead of skipping it"
    add = parser.getgroup("perfev", "budgets of performance events (perf_budget)").addoption
    add("--perfev-save", action="store_true", help="save the counts of the tests that pass as their baselines")
    add("--perfev-baseline", metavar="FILE", help=baseline)
    add("--perfev-tolerance", metavar="PERCENT", help=tolerance)
    add("--perfev-require", action="store_true", help=require)
    parser.addini("perfev_baseline", baseline)
    parser.addini("perfev_tolerance", tolerance.replace("%%", "%"))
    parser.addini("perfev_require", require, type="bool")


def pytest_configure(config: pytest.Config) -> None:
    if any(config.getoption(name) for name in ("perfev_save", "perfev_baseline", "perfev_tolerance")):
        from perfev.frontends.pytest_plugin.settings import settings_of

        settings_of(config)  # a mistake in them is refused before any test runs
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Collector(config), "perfev-results")


@pytest.fixture
def perf_budget(request: pytest.FixtureRequest) -> PerfBudget:
    """Fail the test if a block counts too much: ``with perf_budget({"instructions": 2_000_000}): ...``."""
    from perfev.frontends.pytest_plugin.budget import PerfBudget

    fixture = PerfBudget(request)
    request.addfinalizer(fixture._report_unentered)
    return fixture


class _Collector:
    """Gathers the results from the reports, in the one process that prints and saves them."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: dict[str, list[str]] = {}
        self._passed: set[str] = set()
        self._outcome_of_saving = ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.passed:
            self._passed.add(report.nodeid)
        elif not report.passed:
            self._passed.discard(report.nodeid)
        if results := [str(each[1]) for each in report.user_properties if each[0] == PROPERTY]:
            self._results[report.nodeid] = results

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._config.getoption("perfev_save"):
            return
        from perfev.frontends.pytest_plugin import baselines, results, settings

        path = settings.settings_of(self._config).baseline_path
        passed = results.decoded(each for test, each in self._results.items() if test in self._passed)
        try:
            self._outcome_of_saving = f"counts saved in {path}: {baselines.update(path, passed):,}"
        except (OSError, pytest.UsageError) as error:
            self._outcome_of_saving = f"could not save {path}: {error}"
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._results and not self._outcome_of_saving:
            return
        from perfev.frontends.pytest_plugin import results

        terminalreporter.section("perfev")
        terminalreporter.line(results.summary(results.decoded(self._results.values()), self._outcome_of_saving))
