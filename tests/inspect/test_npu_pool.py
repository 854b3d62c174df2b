"""torch_npu's tensors and pool, on a stand-in that is loaded into the real PyTorch."""

from torch_case import TorchCase

MIB = 1 << 20
FIRST = 0x12C000000000
STREAM = 0xFFFF00001000


def blocks_of(segment):
    return [(block["size"], block["state"].removeprefix("active_")) for block in segment["blocks"]]


class NpuPool(TorchCase):
    def test_subclasses_are_known_as_tensors_and_storages(self):
        self.start_npu(26)
        whole, pinned, alone = self.do("""
            made = empty(4, 8), empty(100, 10, device=1), empty(5, 5), empty(9, 9)
            result = [npu("address", each) for each in made[:3]]
            npu("borrow_first_row", made[0], 0)
            npu("borrow_first_row", made[0], 1)
            npu("first_row", made[1])
            npu("keep_storage", made[2])
            for each in made[1:]:
                npu("drop", each)
        """)
        found = self.read()
        keys = "device", "bytes", "used", "dtype", "shape"
        self.assertEqual(len(found.storages), 3)
        self.assertEqual(found.at(whole, *keys), ("npu:0", 64, 64, "bfloat16", [4, 8]))
        self.assertEqual(found.at(pinned, *keys), ("npu:1", 2000, 20, "bfloat16", [1, 10]))
        self.assertEqual(found.at(alone, *keys), ("npu:0", 50, 50, "", []))

    def check_pool(self, release, graph):
        self.start_npu(release)
        self.assertEqual(self.read().pools, {})
        self.do(f"""
            small = [empty(1, columns) for columns in (4, 256, 300, 1000, 10)]
            npu("record_stream", small[3], {STREAM})
            for each in small[1:4]:
                npu("drop", each)
            empty(3, 1 << 19, stream={STREAM})
            npu("drop", empty(15, 1 << 20, graph={graph}))
            empty(1, 1, device=1, graph={graph})
        """)
        pools = self.read().pools
        segments = pools["npu:0"].pop("segments")
        large = 3 * MIB + 512
        self.assertEqual(
            [
                (s["address"] - FIRST, s["stream"], s["segment_pool_id"], s["segment_type"])
                for s in segments
            ],
            [
                (0, 0, [0, 0], "small"),
                (2 * MIB, STREAM, [0, 0], "large"),
                (22 * MIB, 0, [graph, 0], "large"),
            ],
        )
        self.assertEqual(
            list(map(blocks_of, segments)),
            [
                [
                    (512, "allocated"),
                    (2048, "inactive"),
                    (2048, "pending_free"),
                    (512, "allocated"),
                    (2 * MIB - 5120, "inactive"),
                ],
                [(large, "allocated"), (20 * MIB - large, "inactive")],
                [(32 * MIB, "inactive")],
            ],
        )
        self.assertEqual(
            pools["npu:0"],
            {
                "allocated": 1024 + large,
                "requested": 8 + 2000 + 20 + 3 * MIB,
                "reserved": 54 * MIB,
                "largest_free": 20 * MIB - large if graph else 32 * MIB,
                "waiting": 2048,
                "waiting_blocks": 1,
                "private_reserved": 32 * MIB if graph else 0,
                "private_allocated": 0,
                "is_complete": True,
            },
        )
        other = pools["npu:1"]
        self.assertEqual((other["allocated"], other["private_allocated"]), (512, graph and 512))

    def test_release_6(self):
        self.check_pool(6, graph=0)

    def test_release_7(self):
        self.check_pool(7, graph=5)

    def test_the_newest_release(self):
        self.check_pool(26, graph=5)

    def test_blocks_with_one_more_word(self):
        self.check_pool(27, graph=5)

    def test_unknown_layouts_are_declined(self):
        self.start_npu(99)
        self.do("for _ in range(20): npu('disguise', empty(3, 5))")
        found = self.read(
            problems=[
                "this PyTorch lays out its tensors in an unknown way, so none is listed; "
                "releases 2.1 to 2.14 are known",
                "PyTorch's NPU allocator has an unknown layout, so its pool is left out",
            ]
        )
        self.assertEqual((found.storages, found.pools), ([], {}))
