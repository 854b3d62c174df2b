"""The native heap under the oldest glibc that is supported, and under newer ones."""

import platform
import subprocess
from pathlib import Path

from growers import GrowerTest

ROOT = Path(__file__).resolve().parents[2]
PLATFORM = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[platform.machine()]


class Glibc(GrowerTest):
    def grower_for(self, version):
        command = [f"{ROOT}/.ci/conda-env", f"glibc-{version}", f"sysroot_{PLATFORM}={version}"]
        [sysroot] = Path(subprocess.check_output(command, text=True).strip()).glob("*/sysroot")
        [loader] = (sysroot / "lib64").glob("ld-linux-*")
        grower = self.directory / "grower"
        subprocess.run(
            [
                *("gcc", "-O2", "-D_GNU_SOURCE", "-pthread", f"--sysroot={sysroot}"),
                *(f"-B{sysroot}/usr/lib64", f"-L{sysroot}/usr/lib64", f"-L{sysroot}/lib64"),
                f"-Wl,--dynamic-linker={loader},--disable-new-dtags,-rpath={sysroot}/lib64",
                *(ROOT / "tests/standin/heaps/grower.c", "-o", grower),
            ],
            check=True,
        )
        return grower

    def test_2_17_whose_arenas_are_a_word_shorter(self):
        self.assert_heap_equals_mallinfo(self.grower_for("2.17"))

    def test_2_28_whose_fast_bins_have_plain_links(self):
        self.assert_heap_equals_mallinfo(self.grower_for("2.28"))

    def test_2_39(self):
        self.assert_heap_equals_mallinfo(self.grower_for("2.39"))
