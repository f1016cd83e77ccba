import re
from pathlib import Path

from raycal import read_log
from raycal.logs.options import LogOptions

PAGE = (Path(__file__).parents[2] / "docs" / "logs.md").read_text("utf-8")


def test_the_examples_are_read_as_the_page_says(tmp_path):
    last_states = []
    for number, (suffix, text) in enumerate(re.findall(r"```(csv|jsonl)\n(.*?)```", PAGE, re.DOTALL)):
        (tmp_path / f"{number}.{suffix}").write_text(text, "utf-8")
        last_states.append(
            read_log(tmp_path / f"{number}.{suffix}").states[-1].astype(float).round(2).tolist()
        )
    assert last_states == [[20.6, 1495.5, 38], [20.7, 1495], [0.5, 0.1], [0.2, 0.3]]


def test_each_option_is_listed():
    assert set(LogOptions.model_fields) <= set(re.findall(r"`(\w+)`", PAGE.split("## Options")[1]))
