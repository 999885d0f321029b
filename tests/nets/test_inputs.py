import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from hypothesis import example, given
from hypothesis import strategies as st

from rlctl.config.compose import compose
from rlctl.envs.spaces import describe
from rlctl.errors import UsageError
from rlctl.nets.body import Body
from rlctl.nets.encoders import width_of
from rlctl.nets.inputs import Inputs
from rlctl.nets.layers import initialise
from rlctl.nets.readings import choose_readings
from rlctl.nets.settings import NetworkSettings
from rlctl.schema import checked
from tests.nets.test_normalisers import take_in

NETWORK = compose()["network"]


def inputs(space, stack=1, **settings):
    spaces = describe(space, Discrete(2), stack, [])
    return Inputs(spaces, choose_readings(spaces, checked(NETWORK | settings, NetworkSettings)))


def read(inputs, frames):
    for scale, rows, valid in inputs.samples([frames], torch.ones(len(frames), dtype=torch.bool)):
        take_in(scale, rows, valid)
    return inputs([frames])[0]


def image(*shape):
    return Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "stack", "description", "shape"),
    [
        (image(84, 84, 3), 1, "atari, read as hwc", (3, 84, 84)),
        (image(3, 84, 84), 1, "atari, read as chw", (3, 84, 84)),
        (image(84, 96), 1, "atari", (1, 84, 100)),
        (image(84, 84), 4, "atari", (4, 84, 84)),
        (image(32, 48, 3), 2, "simple_cnn, read as hwc", (6, 36, 52)),
        (image(4, 20, 20, 3), 1, "simple_cnn, read as hwc", (12, 20, 20)),
        (Box(0, 10, (64, 64)), 1, "atari", (1, 68, 68)),
        (image(7, 7, 3), 1, "normalised", None),
        (image(128), 4, "normalised", None),
        (Box(-1, 1, (24, 24)), 1, "normalised", None),
        (Box(0, np.inf, (64, 64, 1)), 1, "atari, read as hwc", (1, 68, 68)),
        (Box(0, np.inf, (64, 64)), 1, "normalised", None),
        (MultiBinary(5), 1, "normalised", None),
        (MultiDiscrete(np.full((20, 20), 3)), 1, "one-hot", None),
    ],
)
def test_auto_gives_each_entry_a_network_that_fits(space, stack, description, shape):
    (reader,) = inputs(space, stack).readers
    assert reader.description == description
    if shape:
        batch = torch.from_numpy(np.array([[space.sample()] * stack] * 2))
        assert reader(batch).shape == (2, *shape)
        assert width_of(reader.convolutions(same_padding=False)) > 0


@pytest.mark.parametrize("stack", [1, 2])
def test_the_same_frames_read_alike_in_either_layout(stack):
    frames = torch.randint(256, (200, stack, 3, 84, 76), dtype=torch.uint8)
    first = read(inputs(image(3, 84, 76), stack), frames)
    last = read(inputs(image(84, 76, 3), stack), frames.permute(0, 1, 3, 4, 2))
    assert torch.equal(first, last)
    changes, read_changes = (frames.float() - frames[:1]).flatten(1, 2), first - first[:1]
    torch.testing.assert_close(
        *(each / each.amax((0, 2, 3), keepdim=True) for each in (read_changes, changes))
    )


@given(
    encoder=st.sampled_from(["auto", "atari", "simple_cnn", "resnet"]),
    height=st.integers(36, 100),
    width=st.integers(36, 100),
    same_padding=st.booleans(),
)
@example("auto", 24, 21, False)
def test_every_pixel_has_a_gradient(encoder, height, width, same_padding):
    torch.manual_seed(0)
    reading = inputs(Box(0, 1, (height, width, 1)), encoder=encoder, same_padding=same_padding)
    read(reading, torch.rand(100, height, width, 1))
    network = reading.images[0].convolutions(same_padding)
    initialise(network)
    frames = torch.rand(8, height, width, 1, requires_grad=True)
    (gradient,) = torch.autograd.grad(network(reading([frames])[0]).sum(), frames)
    assert gradient.abs().sum(0).all()


def test_the_layout_can_be_set():
    planes = image(36, 28, 28)
    assert inputs(planes).images[0].shape == (28, 36, 28)
    assert inputs(planes, layout="chw").images[0].shape == (36, 28, 28)


def test_an_images_units_do_not_matter():
    frames = torch.rand(100, 32, 32, 1)
    metres = read(inputs(Box(0, np.inf, (32, 32, 1))), frames)
    millimetres = read(inputs(Box(0, np.inf, (32, 32, 1))), frames * 1000 + 50)
    assert 0.1 < metres.std() < 10
    torch.testing.assert_close(metres, millimetres, atol=1e-3, rtol=1e-3)


def test_one_hot_follows_offsets_shapes_and_stacks():
    space = MultiDiscrete([[2, 3]], start=[[-1, 5]])
    (hot,) = inputs(space, stack=2)([torch.tensor([[[[-1, 7]], [[0, 5]]]])])
    assert hot.tolist() == [[1, 0, 0, 0, 1, 0, 1, 1, 0, 0]]


ROBOT = Dict(front=image(64, 64, 3), joints=Box(0, 1, (3,)), map=image(7, 7, 3), mode=Discrete(2))


def test_an_entry_can_have_its_own_encoder():
    readers = inputs(ROBOT, encoder="simple_cnn", encoders={"map": "resnet"}).readers
    assert [reader.description.split(",")[0] for reader in readers] == [
        "simple_cnn",
        "normalised",
        "resnet",
        "one-hot",
    ]


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (ROBOT, {"encoder": "atari"}, r"obs\.map is 7x7 pixels.*network\.encoders\.map=auto"),
        (ROBOT, {"encoders": {"joints": "resnet"}}, "obs.joints .* not an image"),
        (ROBOT, {"encoders": {"mode": "resnet"}}, "obs.mode .* not an image"),
        (ROBOT, {"encoders": {"frnot": "resnet"}}, "Did you mean front"),
        (ROBOT, {"encoder": "resent"}, "Did you mean resnet"),
        (Box(0, 1, (3,)), {"encoder": "atari"}, "needs an image"),
    ],
)
def test_an_encoder_that_does_not_fit_is_refused(space, settings, message):
    with pytest.raises(UsageError, match=message):
        for reader in inputs(space, **settings).images:
            reader.convolutions(same_padding=False)


def test_a_short_vector_is_not_drowned_by_a_camera():
    def as_joined(space, *observations):
        reading = inputs(space)
        body = Body(reading, "actor", None, [], checked(NETWORK, NetworkSettings))
        initialise(body)
        joined, _ = body(reading(observations), None)
        return joined[:, :2].tolist()

    mode, camera = Discrete(2), image(20, 20)
    alone = as_joined(mode, torch.tensor([1]))
    beside = as_joined(Dict(camera=camera, mode=mode), torch.zeros(1, 20, 20), torch.tensor([1]))
    assert (alone, beside) == ([[0, 1]], [[0, 8]])


@pytest.mark.parametrize(
    ("shape", "read_as"),
    [
        ((6, 7, 2), (2, 6, 7)),
        ((3, 6, 7), (3, 6, 7)),
        ((8, 8, 111), (111, 8, 8)),
        ((20, 8, 8), (20, 8, 8)),
        ((3, 3, 2), (18,)),
    ],
)
def test_a_game_s_board_is_read_along_its_sides(shape, read_as):
    spaces = describe(Box(-np.inf, np.inf, shape), Discrete(2), 1, [])
    readings = choose_readings(spaces, checked(NETWORK, NetworkSettings), has_boards=True)
    assert Inputs(spaces, readings).readers[0].shape == read_as
