import pyarrow as pa
import pytest

from rescind.backends.sources import Source, load_media, merge_repeated_captions, read_source
from rescind.domain.errors import InputError

NAMES = ["a.jpg", "b.jpg"]
PAIRS = [("a", 'A "dog", wet'), ("b", "Cat | mat"), ("a", "Dog")]
CAPTIONS = [['A "dog", wet', "Dog"], ["Cat | mat"]]
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "subject": "x"}, {"id": 2, "file_name": "b.jpg", "subject": "y"}],
    "annotations": [{"image_id": " ab".index(name), "caption": text + "\n"} for name, text in PAIRS],
}
KARPATHY = {
    "images": [
        {"filepath": "val2014", "filename": name, "split": split, "sentences": [{"raw": text} for text in texts]}
        for name, split, texts in zip(NAMES, ["restval", "val"], CAPTIONS, strict=True)
    ]
}
TEXTCAPS = {
    "data": [
        {"image_id": name, "image_path": f"train/{name}.jpg", "caption_str": text, "set_name": "val"}
        for name, text in PAIRS
    ]
}
TOKENS = "".join(f"{name}.jpg#0\t{text}\r\n" for name, text in PAIRS)
RESULTS = 'image_name| comment_number| comment\na.jpg| 0| A "dog", wet\nb.jpg| 0| Cat | mat\na.jpg| 1   Dog\n'
OPEN_CLIP = "filepath\ttitle\n" + "".join(f"{name}.jpg\t{text}\n" for name, text in PAIRS)


@pytest.mark.parametrize(
    ("name", "content", "images", "columns"),
    [
        ("annotations/captions_val2017.json", COCO, "val2017", {"id": ["1", "2"], "subject": ["x", "y"]}),
        ("dataset_coco.json", KARPATHY, "images/val2014", {"id": NAMES, "split": ["train", "public"]}),
        ("TextCaps_0.1_val.json", TEXTCAPS, "train_images", {"id": ["a", "b"]}),
        ("text/Flickr8k.token.txt", TOKENS, "Flicker8k_Dataset", {"id": NAMES}),
        ("results.csv", RESULTS, "flickr30k_images", {"id": NAMES}),
        ("train.csv", OPEN_CLIP, ".", {"id": NAMES}),
    ],
)
def test_layouts(save, name, content, images, columns):
    for image in NAMES:
        save(f"set/{images}/{image}", image)
    source = read_source(save(f"set/{name}", content), ["id", "subject", "image", "captions"])
    assert source.table.drop_columns("image").to_pydict() == {"captions": CAPTIONS, **columns}
    assert load_media(source, "image").to_pylist() == [b"a.jpg", b"b.jpg"]


def test_media_folder_overrides_the_search(save):
    save("images/a.jpg", "near")
    source = read_source(save("t.token", TOKENS), media_folder=save("far/a.jpg", "far").parent)
    assert load_media(source, "image").to_pylist() == [b"far", None]


def test_columns_asked_for_by_name_are_not_renamed(save):
    assert read_source(save("t.csv", OPEN_CLIP), ["filepath"]).table.column_names == ["filepath", "title"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.txt", TOKENS + "stray\n", "line 4 is not a caption"),
        ("t.json", COCO | {"annotations": [{"image_id": 1, "bbox": []}]}, "entry 1 has no 'caption'"),
        ("t.json", COCO | {"images": COCO["images"][:1]}, "entry 2 is for an image"),
        ("t.json", COCO | {"images": [3]}, "entry 1 has the wrong shape"),
    ],
)
def test_bad_caption_files(save, name, content, message):
    with pytest.raises(InputError, match=message):
        read_source(save(name, content))


@pytest.mark.parametrize("keys", [["a", None, "a ", None], [{"bytes": b"a"}, None, {"bytes": b"a"}, None]])
def test_merging(tmp_path, keys):
    table = pa.table({"k": keys, "c": list("wxyz"), "n": [0, 1, 2, 3], "gap": [float("nan")] * 4})
    source = Source(table, ["line 2", "line 3", "line 4", "line 5"], tmp_path)
    merged = merge_repeated_captions(source, key="k", captions="c", keep=["gap"])
    assert merged.table.column_names == ["k", "c", "gap"]
    assert merged.table["c"].to_pylist() == [["w", "y"], ["x"], ["z"]]
    assert merged.places == ["line 2", "line 3", "line 5"]
    with pytest.raises(InputError, match="line 2 and line 4 have the same 'k' but differ in column 'n'"):
        merge_repeated_captions(source, key="k", captions="c", keep=["n"])
