"""One real vehicle that stays, in full training with coded models. The test paces the rounds."""

import json
import shutil

import numpy as np
from PIL import Image

from client.held import HeldModel
from client.status import vehicle_status
from client.worker import sign_update
from defend_cli.main import main
from defend_wire import codec, records
from pki import service
from road_task.data.cache import cache_folder
from road_task.learner import weights_sha256


def test_images_come_and_go_and_the_car_drives(new_fleet, images, until, tmp_path, capsys):
    data = tmp_path / "data"
    shutil.copytree(images / "dry", data / "dry")
    shutil.copytree(images / "wet", data / "ice")
    secret = np.random.default_rng(7).integers(0, 256, (32, 32, 3), np.uint8)
    Image.fromarray(secret).save(data / "dry" / "secret.png")

    def is_cached():
        files = filter(lambda path: path.is_file(), cache_folder().rglob("*"))
        return any(secret.tobytes() in path.read_bytes() for path in files)

    with new_fleet() as fleet:
        pki = service.serve(fleet.pki, fleet.pki.settings.address)
        fleet.start_server(train="full", codec="compact", per_round=2, rounds=4, linger=600)
        holder, other, held = fleet.holder(), fleet.scripted(), HeldModel(tmp_path / "held")
        car = fleet.start_vehicle(holder, "--stay", "--data", data)

        def play(meanwhile=lambda: None):
            """Answer once the car has. Returns the size of the coded model."""
            message = other.receive()
            instruction, coded = records.read_instruction(message.content)
            model = held.receive(instruction, coded)
            replies = 2 * instruction.round - 1
            until(lambda: fleet.metric("defend_reply_duration_seconds_count") == replies)
            meanwhile()
            other.answer(message, marked_reply(other, instruction, model))
            record = fleet.record(instruction.round)
            assert record["verdicts"][fleet.tag(holder)]["status"] == "accepted"
            assert record["fleet"]["sent_sha256"] == weights_sha256(model)
            return len(coded)

        def swap_images():
            assert is_cached()
            (data / "dry" / "secret.png").unlink()
            shutil.copytree(images / "wet", data / "wet")

        def drive_off():
            (holder.folder / "pause").touch()
            until(lambda: fleet.metric("defend_vehicles_online") == 1)
            # It says so once its worker has ended too, which is after its node has left.
            until(lambda: vehicle_status(holder.folder)["activity"] == "paused")

        whole = play(swap_images)
        assert "Set aside 40 images of 'ice'" in car.output
        assert "on 41 images" in car.output and "Running tiny_cnn on c" in car.output
        assert play(drive_off) < 0.7 * whole
        assert "on 80 images" in car.output and not is_cached()

        (holder.folder / "pause").unlink()
        play()  # a new worker goes on from the model that the last one stored
        play()
        car.says("Waiting for the next campaign")
        assert main(["vehicle", "--status", "--json", "--credentials", str(holder.folder)]) == 0
        status = json.loads(capsys.readouterr().out)
        assert (status["running"], status["round"], status["model"]["problem"]) == (True, 4, "")
        assert [(v["round"], v["status"], v["reason"]) for v in status["verdicts"]] == [
            (number, "accepted", "marked") for number in range(1, 5)
        ]
        assert main(["vehicle", "--status", "--credentials", str(holder.folder)]) == 0
        assert "40 of ice" in capsys.readouterr().out

        assert fleet.start_vehicle(other.holder, "--wait", 0).status() != 0
        assert "excluded in round 4: marked" in vehicle_status(other.holder.folder)["exclusion"]
        pki.stop(0)


def marked_reply(vehicle, instruction, model):
    """Four of these exclude their sender."""
    update = model | {"head.bias": model["head.bias"] + np.float32(1000)}
    data = codec.encode(update, model, instruction.codec)
    return records.write_update(data, sign_update(vehicle.wallet, instruction.round, model, data))
