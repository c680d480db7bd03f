"""Every public class, as a real IPython shell shows it, with much data and with hostile names."""

import contextlib
import dataclasses
import enum
import html.parser

import numpy as np
import pytest

import perfev
from perfev.frontends.event_choice import Choice
from perfev.frontends.hotspots import Hotspots
from perfev.frontends.stat_table import Run, Stat

from support import needs
from support.accesses import DATA, HITM, Accesses
from support.hosts import MadeUpMachine
from support.workload import Pages

pytestmark = needs("perf_event", "module:IPython")

HOSTILE = "<script>alert(1)</script>\x1b[2J\n$x$ \N{RIGHT-TO-LEFT OVERRIDE}\udcff"
MAX_LINES, MAX_CHARACTERS = 70, 7000
TABLES = {
    *("MetricValues", "MetricList"),
    *("Counts", "Samples", "Recording", "Metadata", "Columns", "EventList"),
    *("Verdict", "Inspection", "Symbolized", "Pages", "Contention", "Diagnosis", "Stat", "Hotspots"),
    *("Regions", "RegionCounts", "Measurement", "Comparison", "ProfileComparison"),
}
MODULES = perfev, perfev.analysis, perfev.mem, perfev.pebs, perfev.lbr, perfev.records
# An AUX area takes a PMU that few machines have; it shares its repr with Ring.
# An Annotation is a listing as long as its function, and tests/analysis/test_annotate.py checks its text and HTML.
NOT_MADE = {perfev.AuxArea, perfev.analysis.Annotation}


def made_up(kind):
    """A record in which everything is as large and as hostile as can be."""
    largest = {
        "tuple": tuple(range(127)),
        "str": HOSTILE + "x" * 4000,
        "bytes": bytes(60_000),
        "Reading": perfev.Reading(1),
    }
    fields = [field for field in dataclasses.fields(kind) if not field.kw_only]
    return kind(*(next((largest[name] for name in largest if name in str(field.type)), 1) for field in fields))


def contended_lines():
    script = Accesses(7).comm(7, HOSTILE)
    for number in range(4000):
        script.access(7, DATA + 2 * number, HITM, latency=100, phys=0x1000 + 2 * number)
    return perfev.mem.contention(script.recording(), {HOSTILE: range(DATA, DATA + 4096)})


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    event = perfev.parse_event("minor-faults:u").named(HOSTILE)
    many = [event, *(event.named(f"event-{number}") for number in range(300))]
    with perfev.Counters(*many, target=perfev.Thread()) as counters:
        pass
    memory = Pages(20_000)
    with perfev.Sampler(event, fields="ip,tid,time,addr,callchain,data_src", target=perfev.Thread()) as sampler:
        memory.touch()
    recording, counts = sampler.recording, counters.read()
    symbolized, labels = perfev.symbolize(recording), perfev.Labels(np.zeros(10**6, int), [HOSTILE])
    hotspots = Hotspots(["addr"], limit=15)
    hotspots.add(recording, symbolized)
    choice = Choice([perfev.Group((each,)) for each in many], {})
    stat, found = Stat(HOSTILE, choice, [Run(counts, 1.0)]), perfev.doctor()
    machine = MadeUpMachine(tmp_path_factory.mktemp("machine")).packages([0])
    machine.pmu("cpu", 4, events={f"<b>{n}": "event=1" for n in range(500)}, caps={"max_precise": 3})
    machine.pmu("<b>\x1b[2J", 9, cpumask="0-1023")
    precise = [perfev.parse_event("cycles:pp", machine.host).named(f"{HOSTILE}{n}") for n in range(100)]
    verdict = perfev.pebs.check(*precise, fields="ip,callchain,data_page_size", host=machine.host)
    with perfev.Regions(*many) as regions:
        for number in range(100):
            with regions(f"{HOSTILE}{number}"):
                pass
    measurement = perfev.measure(list, *many, repeat=4, target=perfev.Thread())
    comparison = perfev.compare(measurement, measurement)
    records = [getattr(perfev.records, name) for name in perfev.records.__all__]
    formulas = [perfev.Formula(f"{HOSTILE}{number}", "cs" + " + 1" * 200, unit=HOSTILE) for number in range(100)]
    with perfev.Metrics(formulas, target=perfev.Thread()) as metrics:
        values = metrics.read()
    unstarted = perfev.profile(*many[:30], target=perfev.Thread(), call_graph="fp")
    with perfev.perf_event_open(event.attrs[0]) as fd, contextlib.closing(unstarted):
        yield [
            *(formulas[0], metrics, values, values[formulas[0].name], perfev.list_metrics(), perfev.list_metrics()[0]),
            *(event, event.attrs[0], event.encodings[0], perfev.Group(tuple(many)), fd, fd.read(), fd.mmap(4096)),
            perfev.Encoding(event.attrs[0], "cpu", tuple(range(1024))),
            *(
                machine.host,
                *machine.host.pmus.values(),
                perfev.list_events(host=machine.host),
                perfev.list_events()[0],
            ),
            *(counters, counts, counts[HOSTILE], sampler, recording, recording.events[0], recording.samples),
            *(recording.samples[0], recording.samples["callchain"], labels, perfev.Columns({HOSTILE: labels})),
            dataclasses.replace(recording.metadata, hostname=HOSTILE, command_line=(HOSTILE,) * 1000),
            *(perfev.Process(), perfev.Thread(), perfev.Cpus("0-1023"), perfev.Cgroup(HOSTILE)),
            perfev.Command([HOSTILE] * 1000),
            *(symbolized, perfev.analysis.Symbolizer(), perfev.pages(memory.array), perfev.mem.DataSource(0x142)),
            *(verdict, verdict.blockers[0], found, found["PEBS"], stat, stat[HOSTILE], hotspots),
            *(regions, regions.read(), measurement, measurement[HOSTILE], comparison, comparison[HOSTILE]),
            perfev.compare(symbolized, symbolized, "addr"),
            *(made_up(kind) for kind in records if dataclasses.is_dataclass(kind)),
            perfev.records.Branch(*[1] * len(perfev.records.Branch._fields)),
            perfev.pebs.inspect(recording),
            contended_lines(),
            perfev.records.SampleId(),
            unstarted,
            perfev.records.Registers(),
        ]


def test_no_public_class_is_left_out(objects):
    public = {getattr(module, name) for module in MODULES for name in module.__all__}
    classes = {each for each in public if isinstance(each, type) and not issubclass(each, BaseException | enum.Enum)}
    assert classes - set(map(type, objects)) == NOT_MADE


def test_the_text_is_short_and_cannot_drive_a_terminal(shell, objects):
    poor = []
    for each in objects:
        for text in shell.display_formatter.format(each)[0]["text/plain"], repr(each):
            is_table = type(each).__name__ in TABLES
            faults = {
                "long": text.count("\n") > MAX_LINES or len(text) > (MAX_CHARACTERS if is_table else 700),
                "not printable": not text.replace("\n", "").isprintable() or "\n$x$" in text,
                "the default": " object at 0x" in text,
            }
            poor += [f"{type(each).__name__}: {fault}" for fault in faults if faults[fault]]
    assert not sorted(set(poor))


def test_tables_are_html_in_which_names_stay_text(shell, objects):
    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)

    pages = {type(each).__name__: shell.display_formatter.format(each)[0].get("text/html") for each in objects}
    assert {name for name in pages if pages[name]} == TABLES
    for name in TABLES:
        page = Page()
        page.tags = set()
        page.feed(pages[name])
        assert "table" in page.tags and page.tags <= {"div", "p", "table", "tr", "th", "td"}, name
        assert len(pages[name]) < 5 * MAX_CHARACTERS and pages[name].isprintable(), name
    assert all("&lt;script&gt;alert(1)" in pages[name] for name in ("Counts", "Samples", "Recording", "Stat"))


def test_addresses_are_in_hex_and_sizes_have_units(objects):
    samples = next(each for each in objects if type(each) is perfev.Samples)[:1]
    table = samples.with_columns(addr=[0x7F00_0000_1000], data_page_size=[2 << 20])
    assert all(
        "0x7f0000001000" in text and "2 MiB" in text for text in (repr(table), repr(table[0]), table._repr_html_())
    )
