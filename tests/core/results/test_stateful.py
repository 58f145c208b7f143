"""No sequence of operations loses an analyst's edits, or makes two outputs disagree on the totals."""

import shutil
from collections import Counter
from pathlib import Path

import shapely
from building_damage.core.pipeline import update as update_module
from building_damage.core.pipeline.regrade import regrade_result
from building_damage.core.protocol.options import MergeOptions, RegradeOptions, UpdateOptions
from building_damage.core.results.edit_writer import apply_edit
from building_damage.core.results.merge import merge_results
from building_damage.core.results.reader import read_result
from building_damage.core.store.totals import read_totals
from files import Result, assert_cli_succeeds, read_rows
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from replay import HOUSES, select_rows
from shapely.affinity import scale, translate
from sql_edits import encode_geometry, execute_edits

GRADES = st.sampled_from(["no_damage", "minor", "major", "destroyed", "not_assessed"])
INDICES = st.integers(0, 20)


def ignore_message(message):
    pass


class ResultStateMachine(RuleBasedStateMachine):
    """The expected state is kept by `building_id`. An edit is made directly, or in a copy that is merged."""

    def __init__(self, scene, replayer, directory):
        super().__init__()
        self.scene, self.replayer, self.path = scene, replayer, directory / "0.gpkg"
        replayer.assess(self.path, grades=["no_damage"] * 5 + ["not_assessed"] * 2)
        self.outlines = dict(enumerate(HOUSES, 1))
        self.grades, self.notes, self.review_dates = {}, {}, {}
        self.edited_ids, self.last_id, self.day, self.is_updated = set(), len(HOUSES), 6, False

    def choose_id(self, index):
        return sorted(self.outlines)[index % len(self.outlines)]

    def apply_statement(self, statement, building_id, by_colleague):
        # Where both have edited a building the local edit is kept, so the colleague edits only unedited ones.
        by_colleague &= building_id not in self.edited_ids
        path = shutil.copy(self.path, self.path.with_name("colleague.gpkg")) if by_colleague else self.path
        if "note" in statement[0] and "note" not in Result(path).table().schema.names:
            execute_edits(path, ("ALTER TABLE buildings ADD COLUMN note TEXT",))
        execute_edits(path, statement)
        if by_colleague:
            assert (
                merge_results(
                    MergeOptions(result=str(self.path), other=str(path)), ignore_message
                ).disagreements
                == []
            )
        self.edited_ids.add(building_id)

    @rule(index=INDICES, grade=GRADES, by_colleague=st.booleans())
    def review_building(self, index, grade, by_colleague):
        if self.grades.get(building_id := self.choose_id(index)) != grade:
            statement = "UPDATE buildings SET grade = ?, reviewed = 1 WHERE building_id = ?"
            self.apply_statement((statement, grade, building_id), building_id, by_colleague)
            self.grades[building_id] = grade
            self.review_dates[building_id] = None if self.is_updated else f"2024-02-{self.day:02}"

    @rule(
        index=INDICES,
        north_m=st.integers(-10, 10),
        factor=st.sampled_from([0.6, 1.1]),
        by_colleague=st.booleans(),
    )
    def reshape_building(self, index, north_m, factor, by_colleague):
        building_id = self.choose_id(index)
        outline = self.outlines[building_id] = translate(
            scale(self.outlines[building_id], factor, factor), 0, north_m
        )
        statement = (
            "UPDATE buildings SET geom = ? WHERE building_id = ?",
            encode_geometry(outline),
            building_id,
        )
        self.apply_statement(statement, building_id, by_colleague)

    @rule(index=INDICES, note=st.sampled_from(["a", "b'; --", "ü"]), by_colleague=st.booleans())
    def set_note(self, index, note, by_colleague):
        building_id = self.choose_id(index)
        statement = "UPDATE buildings SET note = ? WHERE building_id = ?", note, building_id
        self.apply_statement(statement, building_id, by_colleague)
        self.notes[building_id] = note

    @rule(index=INDICES, by_colleague=st.booleans())
    def delete_building(self, index, by_colleague):
        if len(self.outlines) > 4:
            building_id = self.choose_id(index)
            self.apply_statement(
                ("DELETE FROM buildings WHERE building_id = ?", building_id), building_id, by_colleague
            )
            for state in (self.outlines, self.grades, self.notes, self.review_dates):
                state.pop(building_id, None)

    @rule(grade=GRADES, by_colleague=st.booleans())
    def draw_building(self, grade, by_colleague):
        if self.last_id < 2 * len(HOUSES):
            outline = translate(HOUSES[self.last_id - len(HOUSES)], 0, -120)
            self.last_id += 1
            statement = "INSERT INTO buildings (geom, grade) VALUES (?, ?)", encode_geometry(outline), grade
            self.apply_statement(statement, self.last_id, by_colleague)
            self.outlines[self.last_id], self.grades[self.last_id] = outline, grade

    @rule(
        order=st.permutations(range(7)),
        grades=st.lists(GRADES, min_size=7, max_size=7),
        days=st.integers(0, 1),
        overwrite=st.booleans(),
    )
    def reassess(self, order, grades, days, overwrite):
        self.day, self.is_updated = self.day + days, False
        earlier = None if overwrite else self.path
        self.path = self.path if overwrite else self.path.with_stem(str(int(self.path.stem) + 1))
        shapes = [HOUSES[index] for index in order]
        self.replayer.assess(self.path, shapes, grades, f"2024-02-{self.day:02}", earlier)

    @rule()
    def regrade_result(self):
        if select_rows(self.path, "SELECT 1 FROM buildings JOIN features USING (building_id)"):
            regrade_result(RegradeOptions(result=str(self.path)), ignore_message)

    @rule()
    def update_result(self):
        self.day, self.is_updated = self.day + 1, True
        post, pre = str(self.scene.post), str(self.scene.pre)
        update_module.update_result(
            UpdateOptions(result=str(self.path), post=post, pre=pre, post_date=f"2024-02-{self.day:02}"),
            ignore_message,
        )
        assert not select_rows(self.path, "SELECT 1 FROM buildings WHERE model_grade = 'not_assessed'")

    @rule(grades=st.lists(GRADES, min_size=13, max_size=13))
    def monitor_result(self, grades):
        self.day, self.is_updated = self.day + 1, True
        grades = ["major", *grades][: len(self.outlines)]
        apply_edit(
            self.path, self.replayer.create_monitoring_edit(self.path, grades, f"2024-02-{self.day:02}")
        )

    @invariant()
    def check_edits(self):
        rows = {row["building_id"]: row for row in read_rows(self.path, "buildings")}
        assert sorted(Result(self.path)["building_id"]) == sorted(self.outlines)
        assert {key: row["grade"] for key, row in rows.items() if row["reviewed"]} == self.grades
        assert {key: row["note"] for key, row in rows.items() if row.get("note")} == self.notes
        assert all(shapely.from_wkb(rows[key]["geom"]).equals(shape) for key, shape in self.outlines.items())
        observed = select_rows(
            self.path, "SELECT building_id, image_date, grade FROM observations WHERE reviewed"
        )
        for building_id, date in self.review_dates.items():
            assert date in (None, rows[building_id]["image_date"])
            assert (building_id, rows[building_id]["image_date"], self.grades[building_id]) in observed

    @invariant()
    def check_totals(self):
        expected = Counter(grade for (grade,) in select_rows(self.path, "SELECT grade FROM buildings"))
        assert +Counter(dict(select_rows(self.path, "SELECT grade, count FROM summary"))) == expected
        totals = read_totals(self.path)
        assert (+Counter(totals.counts), totals.reviewed) == (expected, len(self.grades))
        assert read_result(str(self.path)).totals() == totals

    def teardown(self):
        assert_cli_succeeds("export", self.path, "--out", exported := self.path.with_suffix(".csv"))
        assert Counter(row["grade"] for row in read_rows(exported)) == Counter(Result(self.path)["grade"])


def test_no_edit_is_lost_and_all_totals_agree(scene, replayer, tmp_path_factory, monkeypatch):
    def replay_prediction(method, inputs, *_):
        path = Path(inputs.footprints.partition("|")[0])
        return replayer.predict(path, ["major"] * len(Result(path).shapes), inputs.post_date)

    monkeypatch.setattr(update_module, "predict_buildings", replay_prediction)
    run_state_machine_as_test(
        lambda: ResultStateMachine(scene, replayer, tmp_path_factory.mktemp("stateful")),
        settings=settings(max_examples=10, stateful_step_count=18, phases=[Phase.generate]),
    )
