"""CSV files of images and labels."""

import pytest

from road_task.data import label_file
from road_task.data.layout import find_images
from road_task.data.listing import TEST, TRAIN, VALIDATION
from road_task.errors import TaskError

CLEAN = "file,label\nimg/a.png,dry\nimg/b é.png,wet road\n"


@pytest.fixture
def read(write_images):
    folder = write_images(["img/a.png", "img/b é.png", "img/007.png", "x/c.png", "y/c.png"])

    def run(text):
        (folder / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return find_images(folder / "labels.csv")

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "Survey of May\n\n" + CLEAN + ",\n\n",
        CLEAN.replace("file,label\n", ""),
        CLEAN.replace("img/", "img\\").replace("é", "e\u0301"),
        CLEAN + CLEAN,
        'note, Class Name ,File-Name\n"two\nlines", dry, ./img/a.png\n,"wet road",B É.PNG\n',
        "image_id,label\na,dry\nb é,wet road\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, text):
    listing = read(text)
    assert listing.names.tolist() == ["img/a.png", "img/b é.png"]
    assert (listing.classes, listing.labels.tolist()) == (("dry", "wet road"), [0, 1])
    assert listing.skipped == ()


def test_a_column_gives_the_split(read):
    listing = read("file,label,split\na,x,Train\nb é,x,val\n007,y,test\n")
    assert listing.splits.tolist() == [TRAIN, VALIDATION, TEST]


def test_a_column_of_splits_is_known_by_its_values(read):
    listing = read("class id,filepaths,labels,data set\n0,a,x,train\n1,007,y,valid\n")
    assert (listing.classes, listing.splits.tolist()) == (("x", "y"), [TRAIN, VALIDATION])


@pytest.mark.parametrize("missing", ["NaN", "n/a", "#DIV/0!", "-"])
def test_a_missing_value_is_no_class_and_images_without_a_row_are_named(read, missing):
    listing = read(f"id,label\na,1.000e+01\n007,{missing}\n")
    assert (listing.classes, listing.unlisted) == (("10",), ("img/b é.png",))


def test_the_columns_of_streetsurfacevis(read):
    listing = read("mapillary_image_id,surface_type,train\n007,sett,True\na,asphalt,False\n")
    assert (listing.labels.tolist(), listing.splits.tolist()) == ([1, 0], [TRAIN, TEST])


def test_rows_without_an_image_or_a_label_are_named(read):
    assert read(CLEAN + "gone.png,dry\n007,\n").skipped == (
        "labels.csv, line 4: 'gone.png' not found",
        "labels.csv, line 5: '007' has no label",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("file,colour\na,red\n", "needs a header"),
        ("file,split\nimg/a.png,train\nimg/007.png,test\n", "needs a header"),
        ("photo,weather\nimg/a.png,sun\nimg/007.png,rain\n", "needs a header"),
        ("img/a.png,train\nimg/007.png,test\n", "which name splits"),
        ("file,width,height\na,16,24\n", "needs a header"),
        ("file,dry,wet\na,1,1\n", "line 2: the image has the classes 'dry' and 'wet'"),
        ("file,dry,wet\na,1,0\n007,0,1\nx/c,0,yes\n", "line 4: wet is 'yes', not 0 or 1"),
        (CLEAN + "007,dry.\n", "include 'dry.' and 'dry'"),
        ("file,label,class\na,x,y\n", "'label' and 'class' could both"),
        (CLEAN + "c.png,dry\n", "line 4: 'c.png' could be x/c.png or y/c.png"),
        (CLEAN + "a,wet road\n", "line 4: img/a.png is listed earlier"),
        (CLEAN + "007,dry,old\n", "line 4: more cells"),
        (CLEAN + '007,"dry\nx/c,dry\n', "a quote not closed"),
        (CLEAN + "007,dry\0\n", "control character"),
        ("file,label,split\na,dry,spare\n", "line 2: the split 'spare'"),
        ("file,label\ngone,dry\n", "No row"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(read, text, message):
    with pytest.raises(TaskError, match=message):
        read(text)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(path := tmp_path / "sparse.csv", "wb") as file:
        file.truncate(label_file.MAX_CSV_BYTES + 1)
    with pytest.raises(TaskError, match="limit of 256 MiB"):
        find_images(path)
