-- These keep `summary`, `reviews` and `observations` consistent under edits made with any tool.

-- A misspelt grade would drop out of the counts.
CREATE TRIGGER grade_known_on_insert BEFORE INSERT ON buildings
WHEN NEW.grade NOT IN (SELECT grade FROM summary)
BEGIN
    SELECT RAISE(ABORT, 'Unknown grade: use one of those in the summary table');
END;

CREATE TRIGGER grade_known_on_update BEFORE UPDATE OF grade ON buildings
WHEN NEW.grade NOT IN (SELECT grade FROM summary)
BEGIN
    SELECT RAISE(ABORT, 'Unknown grade: use one of those in the summary table');
END;

-- A building with an empty grade counts as not assessed.
CREATE TRIGGER summary_on_insert AFTER INSERT ON buildings
BEGIN
    UPDATE summary
    SET count = count + 1,
        area_m2 = round(area_m2 + ifnull(NEW.area_m2, 0), 2),
        reviewed = reviewed + ifnull(NEW.reviewed, 0)
    WHERE grade = ifnull(NEW.grade, 'not_assessed');
END;

CREATE TRIGGER summary_on_delete AFTER DELETE ON buildings
BEGIN
    UPDATE summary
    SET count = count - 1,
        area_m2 = round(area_m2 - ifnull(OLD.area_m2, 0), 2),
        reviewed = reviewed - ifnull(OLD.reviewed, 0)
    WHERE grade = ifnull(OLD.grade, 'not_assessed');
END;

CREATE TRIGGER summary_on_update AFTER UPDATE OF grade, area_m2, reviewed ON buildings
BEGIN
    UPDATE summary
    SET count = count - 1,
        area_m2 = round(area_m2 - ifnull(OLD.area_m2, 0), 2),
        reviewed = reviewed - ifnull(OLD.reviewed, 0)
    WHERE grade = ifnull(OLD.grade, 'not_assessed');
    UPDATE summary
    SET count = count + 1,
        area_m2 = round(area_m2 + ifnull(NEW.area_m2, 0), 2),
        reviewed = reviewed + ifnull(NEW.reviewed, 0)
    WHERE grade = ifnull(NEW.grade, 'not_assessed');
END;

-- Changing a grade sets `reviewed`, as `is_reviewed` in core/domain/edits.py defines it, which logs the review.
CREATE TRIGGER reviewed_on_grade AFTER UPDATE OF grade ON buildings
WHEN NEW.grade IS NOT OLD.grade AND NEW.reviewed IS NOT 1
    AND (NEW.model_grade IS OLD.model_grade OR NEW.grade IS NOT NEW.model_grade)
BEGIN
    UPDATE buildings SET reviewed = 1 WHERE fid = NEW.fid;
END;

CREATE TRIGGER log_grade AFTER UPDATE OF grade, reviewed ON buildings
WHEN NEW.reviewed = 1 AND (OLD.reviewed IS NOT 1 OR NEW.grade IS NOT OLD.grade)
BEGIN
    INSERT INTO reviews (geom, building_id, action, grade, model_grade, p_damaged, reviewed_at)
    VALUES (NEW.geom, NEW.building_id, 'graded', NEW.grade, NEW.model_grade, NEW.p_damaged,
            strftime('%Y-%m-%dT%H:%M:%SZ', 'now'));
    UPDATE buildings SET image_date = (SELECT image_date FROM reviews ORDER BY fid DESC LIMIT 1)
    WHERE fid = NEW.fid;
END;

-- SQL cannot measure a geometry. A stale area is cleared, and the engine and the plugin recompute it.
CREATE TRIGGER log_outline AFTER UPDATE OF geom ON buildings
WHEN NEW.geom IS NOT OLD.geom
BEGIN
    UPDATE buildings SET area_m2 = NULL WHERE fid = NEW.fid AND NEW.area_m2 IS OLD.area_m2;
    INSERT INTO original_outlines SELECT OLD.building_id, OLD.geom
    WHERE OLD.building_id NOT IN (SELECT building_id FROM original_outlines) AND OLD.building_id IS NOT NULL;
    INSERT INTO reviews (geom, building_id, action, grade, model_grade, p_damaged, reviewed_at)
    VALUES (NEW.geom, NEW.building_id, 'reshaped', NEW.grade, NEW.model_grade, NEW.p_damaged,
            strftime('%Y-%m-%dT%H:%M:%SZ', 'now'));
END;

-- A drawn building gets an id of its own, also when it was split or copied from another.
CREATE TRIGGER log_drawing AFTER INSERT ON buildings
BEGIN
    UPDATE buildings SET building_id = 1 + max(
        (SELECT ifnull(max(building_id), 0) FROM buildings),
        (SELECT ifnull(max(building_id), 0) FROM reviews),
        (SELECT ifnull(max(CAST(value AS INTEGER)), 0) FROM assessment WHERE key = 'last_building_id')
    )
    WHERE fid = NEW.fid AND (SELECT count(*) FROM buildings WHERE building_id = NEW.building_id) != 1;
    INSERT OR REPLACE INTO observations (building_id, image_date, grade, model_grade, p_damaged, reviewed)
    SELECT building_id, image_date, model_grade, model_grade, p_damaged, 0
    FROM buildings WHERE fid = NEW.fid AND model_grade != 'not_assessed';
    INSERT INTO reviews (geom, building_id, action, grade, reviewed_at)
    SELECT geom, building_id, 'drawn', grade, strftime('%Y-%m-%dT%H:%M:%SZ', 'now')
    FROM buildings WHERE fid = NEW.fid;
    UPDATE buildings SET reviewed = 1 WHERE fid = NEW.fid AND grade IS NOT model_grade;
    UPDATE buildings SET image_date = (SELECT image_date FROM reviews ORDER BY fid DESC LIMIT 1)
    WHERE fid = NEW.fid AND reviewed = 1 AND image_date IS NULL;
END;

CREATE TRIGGER log_deletion AFTER DELETE ON buildings
BEGIN
    INSERT INTO reviews (geom, building_id, action, grade, model_grade, p_damaged, reviewed_at)
    VALUES (OLD.geom, OLD.building_id, 'deleted', OLD.grade, OLD.model_grade, OLD.p_damaged,
            strftime('%Y-%m-%dT%H:%M:%SZ', 'now'));
    DELETE FROM observations WHERE building_id = OLD.building_id;
END;

-- A model's grade is of the imagery that the same statement names, or else of the building's latest imagery.
CREATE TRIGGER observe_model_grade AFTER UPDATE OF model_grade, p_damaged ON buildings
WHEN NEW.building_id IS NOT NULL AND NEW.model_grade != 'not_assessed'
    AND (NEW.model_grade IS NOT OLD.model_grade OR NEW.p_damaged IS NOT OLD.p_damaged)
BEGIN
    INSERT INTO observations (building_id, image_date, reviewed) SELECT NEW.building_id, NEW.image_date, 0
    WHERE NOT EXISTS (
        SELECT 1 FROM observations WHERE building_id = NEW.building_id AND image_date IS NEW.image_date
    );
    UPDATE observations
    SET model_grade = NEW.model_grade,
        p_damaged = NEW.p_damaged,
        grade = CASE WHEN reviewed THEN grade ELSE NEW.model_grade END
    WHERE building_id = NEW.building_id AND image_date IS CASE
        WHEN NEW.image_date IS NOT OLD.image_date THEN NEW.image_date
        ELSE ifnull(
            (SELECT max(image_date) FROM observations WHERE building_id = NEW.building_id AND model_grade NOT NULL),
            NEW.image_date
        )
    END;
    UPDATE buildings SET image_date = OLD.image_date
    WHERE fid = NEW.fid AND OLD.reviewed = 1 AND NEW.image_date IS NOT OLD.image_date;
END;

-- An entry without a date is of the building's latest imagery, or else of the result's only post-event day.
CREATE TRIGGER observe_review AFTER INSERT ON reviews
BEGIN
    UPDATE reviews SET image_date = coalesce(
        (
            SELECT max(observations.image_date) FROM observations JOIN buildings USING (building_id)
            WHERE building_id = NEW.building_id
                AND observations.model_grade != 'not_assessed' AND buildings.model_grade != 'not_assessed'
        ),
        (SELECT trim(value, '"') FROM assessment WHERE key = 'image_date' AND value != 'null'),
        (SELECT image_date FROM buildings WHERE building_id = NEW.building_id)
    )
    WHERE fid = NEW.fid AND image_date IS NULL;
    INSERT OR REPLACE INTO observations
        (building_id, image_date, grade, model_grade, p_damaged, reviewed, possibly_damaged)
    SELECT NEW.building_id, entry.image_date, ifnull(NEW.grade, 'not_assessed'), previous.model_grade,
        previous.p_damaged, 1, NEW.possibly_damaged
    FROM reviews AS entry JOIN buildings ON buildings.building_id = NEW.building_id
    LEFT JOIN observations AS previous
        ON previous.building_id = NEW.building_id AND previous.image_date IS entry.image_date
    WHERE entry.fid = NEW.fid AND (NEW.action = 'graded' OR NEW.action = 'drawn' AND buildings.reviewed = 1);
END;

-- The engine and the plugin replace the triggers' entries with their own, which may be of other imagery.
CREATE TRIGGER observe_review_removal AFTER DELETE ON reviews
WHEN OLD.action = 'graded'
BEGIN
    UPDATE observations SET (grade, reviewed, possibly_damaged) = (
        SELECT ifnull(max(grade), observations.model_grade), count(*) > 0, max(possibly_damaged) FROM reviews
        WHERE fid = (
            SELECT max(fid) FROM reviews
            WHERE building_id = OLD.building_id AND image_date IS OLD.image_date AND action = 'graded'
        )
    )
    WHERE building_id = OLD.building_id AND image_date IS OLD.image_date;
    DELETE FROM observations WHERE building_id = OLD.building_id AND grade IS NULL;
END;

CREATE TRIGGER observe_review_withdrawal AFTER UPDATE OF reviewed ON buildings
WHEN OLD.reviewed = 1 AND NEW.reviewed IS NOT 1 AND NEW.grade IS NEW.model_grade
BEGIN
    UPDATE observations SET (grade, reviewed, possibly_damaged) = (model_grade, 0, NULL)
    WHERE building_id = NEW.building_id AND image_date IS NEW.image_date;
    DELETE FROM observations WHERE building_id = NEW.building_id AND grade IS NULL;
    UPDATE buildings SET image_date = (SELECT max(image_date) FROM observations WHERE building_id = NEW.building_id)
    WHERE fid = NEW.fid;
END;
