"""Creates real files with ffmpeg, runs the command on them, and reads its output back with ffmpeg."""

import json
import subprocess

import numpy as np
from typer.testing import CliRunner

from vsrnvfi.cli.main import app

SAMPLE_RATE = 48000


class MediaRunner:
    """Commands are split at spaces, so a name that contains one goes into `extra_arguments`."""

    def run_ffmpeg(self, command, *extra_arguments, stdin=None):
        arguments = ["ffmpeg", "-v", "error", "-y", *command.split(), *extra_arguments]
        return subprocess.run(arguments, input=stdin, stdout=subprocess.PIPE, check=True).stdout

    def create_video(self, name, options="", size="96x64", rate="24", seconds=0.25, inputs=""):
        self.run_ffmpeg(f"-f lavfi -i testsrc2=s={size}:r={rate}:d={seconds} {inputs} {options}", f"file:{name}")

    def run_command(self, command, *extra_arguments, status=0, stdin=None):
        result = CliRunner().invoke(app, [*command.split(), *extra_arguments], stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def probe_file(self, name, *extra_arguments):
        command = ["ffprobe", "-v", "error", "-of", "json", "-show_streams", "-show_chapters", "-count_packets"]
        result = subprocess.run([*command, *extra_arguments, f"file:{name}"], capture_output=True, check=True)
        return json.loads(result.stdout)

    def probe_video(self, name):
        return self.probe_file(name)["streams"][0]

    def read_frames(self, name, pixel_format="gray", options=""):
        """Return the frames as a player shows them, with shape (frames, samples)."""
        raw = self.run_ffmpeg(
            f"-i {name} -map 0:v:0 -fps_mode passthrough {options} -pix_fmt {pixel_format} -f rawvideo -"
        )
        return np.frombuffer(raw, np.uint8).reshape(int(self.probe_video(name)["nb_read_packets"]), -1).astype(int)

    def read_audio(self, name, track=0):
        """Return mono samples at `SAMPLE_RATE`, from the time of the first frame."""
        start = round(float(self.probe_video(name)["start_time"]) * SAMPLE_RATE)
        filters = f"aresample={SAMPLE_RATE},aresample=async=1:first_pts={start}"
        raw = self.run_ffmpeg(f"-copyts -i {name} -map 0:a:{track} -af {filters} -ac 1 -f f32le -")
        return np.frombuffer(raw, np.float32)

    def find_beep(self, name, track=0):
        """Return the time at which the first beep starts, in seconds."""
        return np.argmax(np.abs(self.read_audio(name, track)) > 0.1) / SAMPLE_RATE
