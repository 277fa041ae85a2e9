import asyncio
import os

from holdshort.cli.up import logs
from tests.support.waiting import eventually


async def test_a_log_is_rotated_under_a_writer_that_keeps_it_open(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_BYTES", 1000)
    folder = logs.Logs(tmp_path)
    rotation = asyncio.create_task(folder.keep_bounded(lambda: ["envoy"]))
    with folder.of("envoy").open("ab", buffering=0) as log:
        log.write(b"".join(b"request %d\n" % number for number in range(1000)))
        await eventually(lambda: folder.of("envoy").stat().st_size == 0)
        log.write(b"later\n")
    rotation.cancel()
    assert folder.of("envoy").read_text() == "later\n"
    await eventually(lambda: folder.of("envoy.previous").read_text().endswith("request 999\n"))
    kept = folder.of("envoy.previous").read_text()
    assert kept.startswith("request ")
    assert len(kept) <= 2000


def test_a_log_that_cannot_be_copied_is_emptied_all_the_same(tmp_path):
    folder = logs.Logs(tmp_path)
    folder.of("envoy").write_text("request\n")
    folder.of("envoy.previous").mkdir()
    folder.rotate("envoy")
    assert not folder.of("envoy").read_text()


def test_the_logs_of_deleted_gateways_do_not_pile_up(tmp_path):
    folder = logs.Logs(tmp_path)
    names = ["nats", *(f"envoy.shop.g{number}" for number in range(10))]
    for age, name in enumerate(names):
        for file in folder.of(name), folder.of(f"{name}.previous"):
            file.touch()
            os.utime(file, (age, age))
    folder.remove_left_behind(["nats"])
    kept = ["nats", *names[-logs.MAX_LEFT_BEHIND :]]
    assert {file.stem for file in tmp_path.iterdir()} == {*kept, *(f"{n}.previous" for n in kept)}
