from hypothesis import example, given
from hypothesis import strategies as st

from msjax.runtime.cpu.parallel_dispatch import choose_microbatch_size


@given(batch_size=st.integers(1, 3000), side=st.integers(1, 600), channel_count=st.integers(1, 200))
@example(batch_size=24, side=64, channel_count=250)
def test_microbatch_size_and_overlap_are_within_limits(batch_size, side, channel_count):
    size = choose_microbatch_size(batch_size, side, side, channel_count)
    overlap, pixel_count = -batch_size % size, size * side**2
    assert 1 <= size <= batch_size
    assert overlap <= batch_size / 8
    # At most `MAX_MICROBATCH_PIXELS` pixels, and less than 32 MiB of float32.
    assert size == 1 or (pixel_count <= 2**18 and 4 * pixel_count * channel_count < 2**25)
