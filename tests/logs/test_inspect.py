import json

from click.testing import CliRunner

from raycal.cli.inspect import command
from tests.logs.samples import plant, steps


def inspect(frame, path, *flags):
    frame.to_csv(path, index=False)
    result = CliRunner().invoke(command, [str(path), *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_json_holds_the_promised_keys(tmp_path):
    summary = json.loads(inspect(plant().drop(index=20).assign(stuck=1), tmp_path / "a.csv", "--json"))
    expected = {
        "rows": 39,
        "transitions": 37,
        "episodes": 2,
        "terminated": 0,
        "observations": ["Temp °C", "flow", "valve"],
        "start": "2024-03-12T23:40:00",
        "end": "2024-03-13T00:19:00",
        "period_s": 60,
        "dropped_columns": {"stuck": "constant (1)"},
        "skipped_lines": [],
        "longest_gaps": [{"after": "2024-03-12T23:59:00", "seconds": 120}],
    }
    assert {key: summary[key] for key in expected} == expected


def test_text_shows_roles_and_coverage(tmp_path):
    flags = "--action", "valve", "--reward", "-valve", "--disturbance", "flow"
    lines = [line.split() for line in inspect(plant(), tmp_path / "a.csv", *flags).splitlines()]
    assert ["valve", "action"] in lines
    assert ["flow", "disturbance"] in [line[:2] for line in lines]
    output = inspect(steps()[0], tmp_path / "b.csv")
    assert "4 (2 terminated; time limit 12 steps)" in output
    assert output.count("12  33.3%") == 3
