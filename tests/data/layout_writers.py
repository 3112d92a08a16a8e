"""Writes the same photos in each layout. A photo is its name, its split, its path and its group."""

import csv
import json

import openpyxl
from own_data import write_photos

LEVELS = ["family", "genus", "species"]


def write_table(file, rows, separator=","):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=separator).writerows(rows)


def write_unquoted(file, rows):
    file.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), "utf-8")


def write_workbook(file, merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(file)


def write_json(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))


def by_split(photos):
    return {split: [p for p in photos if p[1] == split] for split in {p[1] for p in photos}}


def classes(photos):
    return sorted({path for _, _, path, _ in photos})


def folders(root, photos):
    write_photos(root, [f"{split}/{'/'.join(path)}/{n}.jpg" for n, split, path, _ in photos])


def table_rows(root, photos, cell):
    write_photos(root, [f"img/{name}.jpg" for name, *_ in photos])
    rows = [[cell.format(name), split, *path, group] for name, split, path, group in photos]
    return [["file", "split", *LEVELS, "observation_id"], *rows]


def table(root, photos):
    write_table(root / "labels.csv", table_rows(root, photos, "img/{}.jpg"))


def kaggle(root, photos):
    write_table(root / "labels.csv", table_rows(root, photos, "{}"))
    write_table(root / "sample_submission.csv", [["file", "species"], [photos[0][0], "x"]])


def other_machine(root, photos):
    write_table(root / "labels.tsv", table_rows(root, photos, "D:\\Field\\{}.JPG"), "\t")


def workbook(root, photos):
    rows = [["Survey"], ["Made by", "me"], [], *table_rows(root, photos, "img/{}.jpg")]
    write_workbook(root / "labels.xlsx", notes=[["Read me"], ["first"]], photos=rows)


def hugging_face(root, photos):
    for split, some in by_split(photos).items():
        write_photos(root, [f"data/{split}/{name}.jpg" for name, *_ in some])
        rows = (
            {"file_name": f"{n}.jpg", **dict(zip(LEVELS, path, strict=True)), "seq_id": group}
            for n, _, path, group in some
        )
        (root / "data" / split / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))


def roboflow(root, photos):
    for split, some in by_split(photos).items():
        write_photos(root, [f"{split}/{name}.jpg" for name, *_ in some])
        every = classes(photos)
        rows = [[f"{n}.jpg", *(int(path == c) for c in every)] for n, _, path, _ in some]
        write_table(root / split / "_classes.csv", [["filename", *(c[-1] for c in every)], *rows])


def coco(root, photos):
    every = classes(photos)
    categories = [
        {"id": k, "name": path[-1], "family": path[0], "genus": path[1]}
        for k, path in enumerate(every)
    ]
    for split, some in by_split(photos).items():
        write_photos(root, [f"images/cam{len(name) % 2}/{name}.jpg" for name, *_ in some])
        images = [
            {"id": n, "file_name": f"cam{len(n) % 2}/{n}.jpg", "seq_id": group}
            for n, _, _, group in some
        ]
        notes = [{"image_id": n, "category_id": every.index(path)} for n, _, path, _ in some]
        content = {"images": images, "categories": categories, "annotations": notes * 2}
        write_json(root / f"annotations/instances_{split}2020.json", content)


def camtrap_dp(root, photos):
    write_photos(root, [f"media/{name}.jpg" for name, *_ in photos])
    media = [["mediaID", "deploymentID", "timestamp", "filePath", "fileMediatype"]]
    seen = [["deploymentID", "mediaID", "eventID", "eventStart", "eventEnd", "scientificName"]]
    for i, (name, _, path, group) in enumerate(photos):
        media.append(
            [name, "d", f"2024-05-01T10:{i:02}:00+02:00", f"media/{name}.jpg", "image/jpg"]
        )
        time = f"2024-05-01T08:{i:02}:00Z"
        seen.append(["d", name * (i % 2), group, time, time, path[-1]])
    write_table(root / "media.csv", media)
    write_table(root / "observations.csv", seen)
    taxa = [
        {"scientificName": species, "taxonRank": "species", "family": family, "genus": genus}
        for family, genus, species in classes(photos)
    ]
    write_json(root / "datapackage.json", {"profile": "camtrap-dp", "taxonomic": taxa})


def gbif(root, photos):
    write_photos(root, [f"media/{name}.jpg" for name, *_ in photos])
    rows = sorted({(group, '"Old quarry, east', *path) for _, _, path, group in photos})
    write_unquoted(root / "occurrence.txt", [["gbifID", "locality", *LEVELS], *rows])
    media = [[group, "StillImage", f"media/{name}.jpg"] for name, _, _, group in photos]
    write_unquoted(root / "multimedia.txt", [["gbifID", "type", "identifier"], *media])


def described(root, photos):
    """With a meta.xml, and no headers."""
    write_photos(root, [f"media/{name}.jpg" for name, *_ in photos])
    write_table(root / "a.csv", sorted({(*path, group) for _, _, path, group in photos}))
    write_table(root / "b.csv", [[group, f"media/{name}.jpg"] for name, _, _, group in photos])
    terms = "http://rs.tdwg.org/dwc/terms"
    fields = "".join(f'<field index="{i}" term="{terms}/{t}"/>' for i, t in enumerate(LEVELS))
    (root / "meta.xml").write_text(
        f"""<archive xmlns="http://rs.tdwg.org/dwc/text/">
        <core rowType="{terms}/Occurrence" fieldsEnclosedBy='"'>
          <files><location>a.csv</location></files><id index="3"/>{fields}</core>
        <extension rowType="http://rs.tdwg.org/ac/terms/Multimedia" fieldsEnclosedBy='"'>
          <files><location>b.csv</location></files><coreid index="0"/>
          <field index="1" term="http://rs.tdwg.org/ac/terms/accessURI"/></extension></archive>"""
    )


def nabirds(root, photos):
    nodes = sorted({path[:end] for path in classes(photos) for end in range(4)})
    write_photos(root, [f"images/{nodes.index(path):04}/{n}.jpg" for n, _, path, _ in photos])
    for name, pairs in {
        "classes": [(k, node[-1] if node else "Birds") for k, node in enumerate(nodes)],
        "hierarchy": [(k, nodes.index(node[:-1])) for k, node in enumerate(nodes) if node],
        "images": [(n, f"{nodes.index(path):04}/{n}.jpg") for n, _, path, _ in photos],
        "image_class_labels": [(n, nodes.index(path)) for n, _, path, _ in photos],
        "train_test_split": [(n, int(split == "train")) for n, split, _, _ in photos],
    }.items():
        (root / f"{name}.txt").write_text("".join(f"{a} {b}\n" for a, b in pairs), "utf-8")


# What each layout keeps besides the finest name.
LAYOUTS = {
    folders: {"tree", "splits"},
    table: {"tree", "splits", "groups"},
    kaggle: {"tree", "splits", "groups"},
    other_machine: {"tree", "splits", "groups"},
    workbook: {"tree", "splits", "groups"},
    hugging_face: {"tree", "splits", "groups"},
    roboflow: {"splits"},
    coco: {"tree", "splits", "groups"},
    camtrap_dp: {"tree", "groups"},
    gbif: {"tree", "groups"},
    described: {"tree", "groups"},
    nabirds: {"tree", "splits"},
}
PATHS = [("Fa", "Ga", "Ga a"), ("Fa", "Ga", "Ga b"), ("Fa", "Gb", "Gb c"), ("Fb", "Gc", "Gc d")]
PHOTOS = [(f"p{n}", "test" if n > 11 else "train", PATHS[n % 4], f"g{n % 8}") for n in range(16)]
