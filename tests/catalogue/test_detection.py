"""The parts of a detector match pycocotools, onnxruntime, or plain loops in PyTorch."""

import numpy as np
import pytest
import yaml

from cltrain.data.augment import Augmentation, apply_augmentations
from cltrain.data.description import DataDescription
from cltrain.engine import grad, open_device
from cltrain.nn import Batch, Loss, Metric
from cltrain.nn.boxes import overlaps
from cltrain.spec.problems import ConfigError
from cltrain.tasks.detection.report import BoxCounts
from cltrain.tasks.detection.suppression import export_suppression, suppress
from tests.boxes import coco_scores
from tests.catalogue.running import assert_close, run
from tests.nn import networks

MOVES = [
    "random_flip: horizontal_and_vertical",
    "random_crop: 12",
    "random_resized_crop: {scale: [0.3, 1], p: 0.8}",
    "random_affine: {translate: 0.2, scale: [0.6, 1.5]}",
    "random_affine: {degrees: 40, shear: 15, scale: [0.6, 0.7]}",
    "mosaic: {scale: [0.6, 1.2], p: 0.8}",
]
COVERS = {
    "layer": ["predict_boxes"],
    "loss": ["task_aligned"],
    "metric": ["map50", "map"],
    "augmentation": ["mosaic"],
}
ABOUT = DataDescription(input_shape=(48, 64, 3), task="detection", classes=tuple("abc"), target_shape=(1, 6))


def random_boxes(generator, *shape, largest=0.4):
    start = generator.uniform(0, 1 - largest, (*shape, 2))
    return np.concatenate([start, start + generator.uniform(0.02, largest, start.shape)], -1)


def random_targets(generator, photos, count, classes=3):
    """With ignored boxes, padding, and a first photo without objects."""
    state = generator.choice([1, 1, 1, 1, -1, 0], (photos, count, 1)) * (np.arange(photos) > 0)[:, None, None]
    targets = np.dstack(
        [random_boxes(generator, photos, count), state, generator.integers(classes, size=state.shape)]
    )
    return np.float32(targets * (state != 0))


@pytest.mark.parametrize(("seed", "most"), [(0, 100), (1, 100), (2, 7)])
def test_the_metrics_are_pycocotools(seed, most):
    generator = np.random.default_rng(seed)
    targets = random_targets(generator, 9, 12)
    targets[1, 1] = targets[1, 0]
    found = np.concatenate([targets, targets, targets, random_targets(generator, 9, 30, 4)[::-1]], 1)
    found[..., :4] += generator.normal(0, 0.015, found[..., :4].shape)
    found[..., 2:4] = np.maximum(found[..., 2:4], found[..., :2])
    found[..., 4] = generator.integers(12, size=found.shape[:2]) / 12  # With ties, and padding.
    found = np.take_along_axis(found, np.argsort(-found[..., 4:5], 1, kind="stable"), 1)
    expected = coco_scores(found[:-1], targets[:-1], most)
    rows = {"predictions": found, "boxes": targets, "weight": np.arange(9) < 8}
    (counts := BoxCounts(tuple("abcd"), 0.25, most)).add(found[:-1], targets[:-1])
    for name in ("map50", "map"):
        assert 0.05 < expected["all"][name] < 0.95
        assert Metric.parse({name: most}).result(rows) == pytest.approx(expected["all"][name], abs=1e-9)
        by_class = [each[name] for each in counts.scores().values()]
        assert by_class == pytest.approx([*(expected[number][name] for number in range(3)), 0], abs=1e-9)


@pytest.mark.parametrize("most", [20, 400])
def test_suppression_is_onnxruntimes(most):
    from onnx import TensorProto, helper

    from cltrain.interop.onnx.exporter.writer import Writer

    onnxruntime, generator = pytest.importorskip("onnxruntime"), np.random.default_rng(0)
    points = np.float32(np.dstack([random_boxes(generator, 3, 400), generator.random((3, 400, 3)) ** 9]))
    points[1, :, 4:] = 0
    result = export_suppression(writer := Writer("", 1), "x", 3, 0.3, most)
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("x", result))
    graph = helper.make_graph(writer.nodes, "nms", *ends, writer.initializers)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    ours = np.array([suppress(each, 0.3, most) for each in points])
    assert min(most, 50) <= np.count_nonzero(ours[0, :, 4]) < 250
    np.testing.assert_array_equal(session.run(None, {"x": points})[0], ours)
    assert not session.run(None, {"x": points[1:2]})[0].any()


def test_each_point_has_its_cell_and_a_box_around_it():
    model = """model:
      - max_pool: {pool_size: 4, name: fine}
      - max_pool: {pool_size: 2, padding: same}
      - predict_boxes: {classes: 2, levels: [fine]}"""
    network, x = networks.network_of(model, (12, 16, 3)), networks.samples(2, 12, 16, 3)
    weights = networks.random_weights(network)
    found, (kernel, bias) = networks.run(network, weights, x)[0], weights.values()
    cells = [
        (stride, row, column)
        for stride in (8, 4)
        for row in range(0, 12, stride)
        for column in range(0, 16, stride)
    ]
    assert found.shape == (2, len(cells), 10)
    for point, (stride, row, column) in zip(found[1], cells, strict=True):
        raw = (
            x[1, row : row + stride, column : column + stride].max((0, 1)) @ kernel[int(stride == 4)]
            + bias[int(stride == 4)]
        )
        centre, reach = np.array([column, row]) + stride / 2, (2 * np.exp(raw[:4]) - 0.5) * stride
        pixels = np.concatenate([centre - reach[:2], centre + reach[2:], centre, [stride, stride]])
        assert_close(point, [*pixels / np.tile([16, 12], 4), *raw[4:] + np.log(0.1)])


def loss_by_loops(torch, output, target, top_k):
    """The total and the count of one photo."""
    boxes, cells, logits = output[:, :4], output[:, 4:8].detach().numpy(), output[:, 8:]
    wanted, counts, chosen, total = torch.zeros_like(logits), torch.ones_like(logits), {}, 0
    for number, true in enumerate(target):
        reach = np.maximum(true[2:4] - true[:2], cells[:, 2:]) / 2
        inside = np.flatnonzero((abs(cells[:, :2] - (true[:2] + true[2:4]) / 2) <= reach).all(1))
        if true[4] < 0:
            counts[inside] = 0
        if true[4] > 0:
            fits = overlaps(np.c_[boxes.detach(), np.tile(true[4:], (len(boxes), 1))], true[None])[:, 0]
            aligned = logits[:, int(true[5])].detach().sigmoid().numpy() ** 0.5 * fits**6
            for point in inside[np.argsort(-aligned[inside])[:top_k]]:
                chosen[point] = max(chosen.get(point, ()), (fits[point], aligned[point], number))
    for point, (_, aligned, number) in chosen.items():
        best_fit, best_aligned, _ = np.max([each for each in chosen.values() if each[2] == number], 0)
        a, b, label = boxes[point], torch.tensor(target[number, :4]), int(target[number, 5])
        wanted[point, label], counts[point] = aligned / best_aligned * best_fit, 1
        shared = (a[2:].minimum(b[2:]) - a[:2].maximum(b[:2])).clamp(0).prod()
        union = (a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared
        hull = (a[2:].maximum(b[2:]) - a[:2].minimum(b[:2])).prod()
        total += 2 * wanted[point, label].item() * (1 - shared / union + (hull - union) / hull)
    entropy = torch.nn.functional.binary_cross_entropy_with_logits(logits, wanted, counts, reduction="sum")
    return total + entropy, max(wanted.sum().item(), 1)


@pytest.mark.slow
def test_the_loss_and_its_gradient_match_plain_loops(torch, device):
    generator = np.random.default_rng(0)
    centres = np.broadcast_to((np.indices((11, 11)).reshape(2, -1).T + 0.5) / 11, (4, 121, 2))
    reach = generator.uniform(0.05, 0.2, (2, *centres.shape))
    parts = [
        centres - reach[0],
        centres + reach[1],
        centres * 0 + 1 / 11,
        generator.normal(-1, 1, (4, 121, 3)),
    ]
    output, targets = (
        np.float32(np.dstack([*parts[:2], centres, *parts[2:]])),
        random_targets(generator, 4, 7),
    )

    def function(tensors):
        sums = Loss.parse({"task_aligned": {"top_k": 4}}).build(
            Batch(tensors["x"], tensors["y"], tensors["weight"])
        )
        return sums | {"gradient": grad(sums["total"], [tensors["x"]])[0]}

    found = run(device, function, {"x": output, "y": targets, "weight": np.float32([1, 1, 1, 0])})
    twin = torch.tensor(output, dtype=torch.float64, requires_grad=True)
    total, count = map(
        sum, zip(*(loss_by_loops(torch, twin[n], np.float64(targets[n]), 4) for n in range(3)), strict=True)
    )
    total.backward()
    for name, expected in {"total": total, "count": count, "gradient": twin.grad}.items():
        assert_close(found[name], expected, name, 1e-4)


def moved(device, case):
    """Each of three samples has one object, alone in its own channel."""
    images, targets = np.zeros((6, 48, 64, 6), np.float32), np.zeros((6, 2, 6), np.float32)
    for number, box in enumerate(random_boxes(np.random.default_rng(0), 6, largest=0.3) * [64, 48, 64, 48]):
        left, top, right, bottom = box.astype(int) + np.array([0, 0, 8, 8])
        images[number, top:bottom, left:right, number] = 1
        targets[number, 0] = left / 64, top / 48, min(right / 64, 1), min(bottom / 48, 1), 1, number
    steps = [Augmentation.parse(yaml.safe_load(case)).fit(ABOUT, images)]

    def function(tensors):
        changed = apply_augmentations(steps, ABOUT, (tensors["x"], tensors["y"]), [1])
        return {"x": changed.inputs, "y": changed.answers[0].target}

    return targets, *run(device, function, {"x": images, "y": targets}).values()


@pytest.mark.parametrize("case", MOVES)
def test_boxes_stay_around_their_objects(case):
    before, images, after = moved(open_device("numpy"), case)
    assert not np.allclose(before[:, 0], after[:, 0], atol=0.05) and np.count_nonzero(after[..., 4] > 0) >= 3
    for image, boxes in zip(images, after, strict=True):
        for number in range(6):
            rows, columns = np.nonzero(image[..., number] > 0.4)
            own = boxes[(boxes[:, 4] != 0) & (boxes[:, 5] == number), :4] * [64, 48, 64, 48]
            if len(rows):
                extent = [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
                np.testing.assert_allclose(own, extent, atol=1.2 if "degrees" in case else 0.7)
            else:
                assert (own[:, 2:] - own[:, :2]).min(1, initial=9).max(initial=0) < 1


@pytest.mark.slow
def test_a_mosaic_is_the_same_on_the_device(device):
    for found, expected in zip(moved(device, MOVES[-1]), moved(open_device("numpy"), MOVES[-1]), strict=True):
        assert_close(found, expected, tolerance=1e-4)


def test_a_rank_makes_its_part_of_the_whole_batchs_mosaics():
    generator, steps = np.random.default_rng(0), [Augmentation.parse("mosaic")]
    batch = {"x": generator.random((6, 8, 8, 3), np.float32), "y": random_targets(generator, 6, 2)}

    def mosaics(rows, *shard):
        def function(tensors):
            changed = apply_augmentations(steps, ABOUT, (tensors["x"], tensors["y"]), [1], *shard)
            return {"x": changed.inputs, "y": changed.answers[0].target}

        return run(open_device("numpy"), function, {name: each[rows] for name, each in batch.items()})

    partners = [each % 6 for each in range(2 - steps[0].partners, 2)]
    for name, own in mosaics([*partners, 2, 3], 2, partners).items():
        np.testing.assert_array_equal(own, mosaics(slice(None))[name][2:4])


def test_an_object_that_is_mostly_cut_off_is_ignored():
    from cltrain.data.augment.boxes import cropped
    from cltrain.nn.boxes import corners

    boxes = np.float32([[-0.1, 0, 0.2, 1, 1, 2], [-0.9, 0, 0.2, 1, 1, 2], [1.1, 0, 1.3, 1, 1, 2]])
    found = run(open_device("numpy"), lambda x: {"y": cropped(x["x"], corners(x["x"]))}, {"x": boxes})["y"]
    assert_close(found, [[0, 0, 0.2, 1, 1, 2], [0, 0, 0.2, 1, -1, 2], [0] * 6])


@pytest.mark.parametrize(
    ("case", "task", "advice"),
    [
        ("mixup", "detection", "Use mosaic"),
        ("cutmix", "detection", "Use mosaic"),
        ("random_crop: {fill: reflect}", "detection", "would have no boxes"),
        ("mosaic", "multi_label", "Use cutmix"),
    ],
)
def test_what_would_spoil_the_targets_is_refused(case, task, advice):
    about = ABOUT.model_copy(update={"task": task, "target_shape": (3,)})
    with pytest.raises(ConfigError, match=advice):
        Augmentation.parse(yaml.safe_load(case)).fit(about, np.zeros(1))
