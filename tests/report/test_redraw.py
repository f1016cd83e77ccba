import json
import re
import shutil
from html import unescape

import pytest
from filelock import FileLock

import raycal
from raycal.cli.main import main
from raycal.errors import StudyError
from raycal.records import NoPick
from raycal.report.formatting import number
from raycal.study.snapshot import redraw_report, result_so_far
from tests.report.studies import peak, run


def words(folder, start="", end=None):
    """The page's text, from one element's id to another's."""
    page = (folder / "report.html").read_text().partition(f'id="{start}"' if start else "</h1>")[2]
    page = page.partition(f'id="{end}"')[0] if end else page
    return " ".join(unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def result(folder):
    return json.loads((folder / "result.json").read_bytes())


def files(folder):
    return {
        path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".html"
    }


def test_a_study_draws_its_report_with_the_decision_first(control):
    found, page = result(control), (control / "report.html").read_text()
    assert re.findall(r'<(?:section|h2)[^>]* id="(\w+)"', page) == [
        *("pick", "verdict", "shortlist", "learning", "sensitivity", "importance", "ranks"),
        *("coverage", "responses", "rollouts", "candidates", "repeat"),
    ]
    best = found["candidates"][0]
    assert f"lr 0.01 epsilon {found['best_params']['epsilon']}" in words(control, "pick", "verdict")
    for key in ("score", "low", "high", "online_score"):
        assert number(best[key]) in words(control, "pick", "verdict")
    for reason in found["verdict"]["reasons"]:
        assert reason in words(control, "verdict", "shortlist")
    assert words(control, "candidates").count("diverged in") == 3
    assert found["command"] in words(control, "repeat")


def test_redrawing_gives_the_same_page_and_needs_no_model(control, tmp_path, capsys):
    copy = shutil.copytree(control, tmp_path / control.name, ignore=shutil.ignore_patterns("*.npz", "*.html"))
    main(["report", str(copy)])
    assert words(copy, "pick", "repeat") == words(control, "pick", "repeat")
    assert "Pick: lr=0.01" in capsys.readouterr().out


def test_a_schedule_stands_beside_the_best_fixed_candidate(population):
    found, text = result(population), words(population, "shortlist", "learning")
    assert f"Schedule {number(found['candidates'][0]['score'])}" in text
    assert f"Best fixed {number(found['best_fixed']['score'])}" in text
    for change in found["schedule"]:
        assert f"{change['step']:,} {change['params']['lr']:g}" in text
    assert len(found["fixed_candidates"]) == 4


def test_each_copy_has_an_interval_and_each_curve_a_worst_run(control, prediction):
    for folder, sign in ((control, 1), (prediction, -1)):
        best = result(folder)["candidates"][0]
        for where in ("", "online_"):
            pairs = zip(best[f"{where}worst_curve"], best[f"{where}curve"], strict=True)
            assert all(sign * worst < sign * mean for worst, mean in pairs)
    rows = [row for row in result(control)["candidates"] if not row["diverged"]]
    misses = [
        abs(score - peak(row["params"])) > margin
        for row in rows
        for score, margin in zip(row["copy_scores"], row["copy_margins"], strict=True)
    ]
    assert len(misses) == 12 * 3 and sum(misses) <= 4
    assert max(max(row["copy_margins"]) for row in rows) < 1.5  # the noise of a run is 0.3
    assert len(result(prediction)["candidates"][0]["copy_margins"]) == 2 * 3  # from one run on each copy


def test_a_finished_study_keeps_the_ranking_of_its_own_rule(tmp_path, log):
    run(tmp_path, log=log, reconcile=lambda scores: scores[:, :, 0].mean(1), racing=False)
    assert redraw_report(tmp_path).best_params == result(tmp_path)["best_params"] != {"lr": 0.01}


def test_a_running_study_is_read_without_its_lock_and_left_as_it_is(tmp_path, log):
    run(tmp_path, log=log, stop_after=2)
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write('[{"candidate":2,"par')
    with FileLock(tmp_path / ".lock"):
        before = files(tmp_path)
        main(["report", str(tmp_path)])
        assert files(tmp_path) == before
    assert "Best so far lr 0.01" in words(tmp_path)
    assert "has not finished" in words(tmp_path, "verdict", "shortlist")


def test_an_earlier_result_does_not_pass_for_a_study_that_has_gone_on(tmp_path, log):
    run(tmp_path, log=log, runs=4)
    run(tmp_path, log=log, runs=4, online="raycal/NoisyCartPole-v0", stop_after=1)
    assert result(tmp_path)["complete"]
    assert not redraw_report(tmp_path).complete
    assert "Online validation has not finished" in words(tmp_path, "verdict", "shortlist")


@pytest.mark.parametrize("trials", [5, 14])
def test_an_unfinished_population(population, tmp_path, trials):
    copy = shutil.copytree(population, tmp_path / "copy")
    lines = (copy / "journal.jsonl").read_text().splitlines(keepends=True)
    (copy / "journal.jsonl").write_text("".join(lines[:trials]))
    assert len(redraw_report(copy).schedule) == min(3, trials // 4)
    assert "their scores flatter" in words(copy, "shortlist")


def test_a_study_without_runs_or_models_has_no_pick_yet(tmp_path, log):
    run(tmp_path, log=log, stop_after=0)
    redraw_report(tmp_path)
    assert "No candidate has finished" in words(tmp_path) and "1,500 transitions" in words(
        tmp_path, "coverage"
    )
    (tmp_path / "study.json").write_text('{"format": 1, "identity": {}}')
    redraw_report(tmp_path)
    assert "has not fitted its models" in words(tmp_path)


def test_a_study_in_which_all_diverged_says_so(tmp_path, log):
    with pytest.raises(StudyError):
        run(tmp_path, lambda params: float("nan"), log=log)
    assert "Every candidate diverged" in words(tmp_path)
    assert isinstance(result_so_far(tmp_path), NoPick)


def test_one_candidate_on_one_copy_with_one_run(tmp_path):
    log = raycal.collect("raycal/NoisyPendulum-v0", 600)
    run(tmp_path, log=log, params={"lr": 0.01}, bootstraps=1, runs=1)
    assert "1 of 1 candidate There is no other" in words(tmp_path, "shortlist")
    assert "a single copy leaves nothing out" in words(tmp_path, "rollouts")


def test_a_failure_to_draw_costs_no_result_and_leaves_no_stale_page(tmp_path, log, monkeypatch, caplog):
    run(tmp_path, log=log, runs=2)
    (tmp_path / "result.json").unlink()
    monkeypatch.setattr("raycal.report.study_page.render", None)
    monkeypatch.setattr("raycal.report.survey.survey", None)
    run(tmp_path, log=log, runs=2)
    assert result(tmp_path)["best_params"] == {"lr": 0.01}
    assert not (tmp_path / "report.html").exists() and "could not be drawn" in caplog.text
    monkeypatch.undo()
    redraw_report(tmp_path)
    assert words(tmp_path, "learning") and not words(tmp_path, "coverage")


def test_the_page_leaves_out_where_checkpoints_are_kept(control, tmp_path):
    copy = shutil.copytree(control, tmp_path / "copy")
    with (copy / "study.yaml").open("a") as settings:
        settings.write("checkpoints: s3://key:secret@bucket\n")
    redraw_report(copy)
    assert "bootstraps: 3" in words(copy, "repeat") and "secret" not in words(copy)


@pytest.mark.parametrize("name", ["", "absent"])
def test_a_folder_without_a_study_is_refused(tmp_path, capsys, name):
    with pytest.raises(SystemExit) as stopped:
        main(["report", str(tmp_path / name)])
    assert stopped.value.code == 2 and str(tmp_path) in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
