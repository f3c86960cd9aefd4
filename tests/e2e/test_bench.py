"""The shape of what `thaw bench` writes. No time is judged."""

import json
import re
import xml.etree.ElementTree as xml

import pytest

TINY = ("--samples=2", "--burst=3", "--clones=10", "--transfer=1M")
PHASES = ("spawn", "jail", "kvm", "state", "library", "reply")


def by_name(items):
    return {item["name"]: item for item in items}


@pytest.fixture(scope="module")
def probe_run(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    files = ("--dir", folder, "--save", folder / "run.json", "--svg", folder / "run.svg")
    table = cli("bench", *TINY, *files, "probe").stdout
    return folder, table, json.loads((folder / "run.json").read_text())


def test_every_row_has_its_samples_and_percentiles(cli, probe_run):
    _, table, results = probe_run
    rows = by_name(results["rows"])
    counts = {"probe/burst": 3, "probe/clones": 10, "probe/idle": 10}
    assert results["absent"] == []
    for name in cli("bench", "--list", "probe").stdout.split():
        row = rows[name]
        assert len(row["samples"]) == counts.get(name, 2)
        assert 0 < row["p50"] <= row["p90"] <= row["p99"] <= row["max"] == max(row["samples"])
        assert row["where"] == results["hosts"][0]["where"]
        assert row["clock"] == results["hosts"][0]["clock"] == "wall"
        assert re.search(
            rf"^{name}( +[\d.]+){{4}} +{row['unit']}( +\d+){{1,3}} +{row['where']} +wall$",
            table,
            re.M,
        )


def test_phases_add_up_to_the_start(probe_run):
    rows = by_name(probe_run[2]["rows"])
    parts = [rows[f"probe/warm:{phase}"]["samples"] for phase in PHASES]
    totals = [sum(sample) for sample in zip(*parts, strict=True)]
    assert totals == pytest.approx(rows["probe/warm"]["samples"])


def test_a_start_has_its_page_faults_beside_it(probe_run):
    _, table, results = probe_run
    faults = by_name(results["rows"])["probe/warm:faults"]
    assert faults["p50"] > 0
    assert re.search(rf"^probe/warm .* {faults['p50']:.0f}  {faults['where']}", table, re.M)


def test_ratios_come_from_the_same_run(probe_run):
    _, table, results = probe_run
    rows = by_name(results["rows"])
    target = by_name(results["targets"])["probe/warm over probe/floor"]
    assert target["value"] == pytest.approx(rows["probe/warm"]["p50"] / rows["probe/floor"]["p50"])
    assert target["met"] == (target["value"] <= target["at_most"])
    assert all(name in table for name in by_name(results["targets"]))


def test_chart_has_a_bar_for_cold_and_one_for_warm(probe_run):
    chart = xml.parse(probe_run[0] / "run.svg")
    assert len(chart.findall("{*}rect[@opacity]")) == 2
    assert {"thaw-cold", "thaw-warm"} <= {text.text for text in chart.findall("{*}text")}


def test_nothing_is_left_behind(probe_run):
    assert {path.name for path in probe_run[0].iterdir()} == {"run.json", "run.svg"}


@pytest.mark.slow
def test_linux_rows_and_peers_that_are_missing_or_broken(cli):
    measured = {"true/warm", "numpy/warm", "vsock/out", "net/tap-in", "net/gateway-out"}
    peers = ("true/qemu-warm", "true/firecracker-cold", "--firecracker=false")
    run = cli("bench", "--json", *TINY, "--samples=1", *measured, *peers, status=1)
    results = json.loads(run.stdout)
    assert {name for name in by_name(results["rows"]) if ":" not in name} == measured
    reasons = {name: row["reason"] for name, row in by_name(results["absent"]).items()}
    assert reasons == {
        "true/qemu-warm": "runs only with --qemu",
        "true/firecracker-cold": "the peer ended",
    }


@pytest.mark.soak
def test_all_of_thaws_own_rows_run(cli):
    names = cli("bench", "--all", "--list").stdout.split()
    own = {name for name in names if not re.search("firecracker|qemu|runsc|crun", name)}
    results = json.loads(cli("bench", "--json", *TINY, *own).stdout)
    assert own <= set(by_name(results["rows"]))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["probe/tepid"], "no row is named"),
        (["--samples=0"], "--samples"),
        (["--clock=sundial"], "sundial"),
        (["--clock=instructions"], "thaw lab --clock instructions"),
        (["--transfer=1T"], "out of range"),
        (["--firecracker=/no/such/program"], "not a program"),
        (["--svg=/no/such/folder/chart.svg"], "cannot write"),
        (["probe/warm", "--dir=/no/such/folder"], "cannot make a folder"),
    ],
)
def test_bad_input_is_refused(cli, words, cause):
    run = cli("bench", *words, status=125)
    assert cause in run.stderr
    assert run.stdout == ""
