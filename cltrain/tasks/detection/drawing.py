"""Boxes drawn on a photo."""

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.tasks.sections import Boxes, class_colours


def draw_boxes(photo: Array, boxes: Boxes) -> Array:
    """On bytes of (height, width, 3), each in its class's colour. The first box lies on top."""
    from PIL import Image, ImageDraw, ImageFont

    image, (height, width) = Image.fromarray(photo), photo.shape[:2]
    pen, colours = ImageDraw.Draw(image), class_colours(len(boxes.classes)).tolist()
    line, font = max(2, (height + width) // 600), ImageFont.load_default(max(10, (height + width) // 90))
    for row in reversed(range(len(boxes.labels))):
        left, top, right, bottom = (boxes.corners[row] * [width, height, width, height]).tolist()
        colour = tuple(colours[int(boxes.labels[row])])
        pen.rectangle((left, top, right, bottom), outline=colour, width=line)
        if boxes.scores is not None:
            text = f"{boxes.classes[int(boxes.labels[row])]} {boxes.scores[row]:.2f}"
            *_, across, down = (side + line for side in pen.textbbox((0, 0), text, font))
            x, y = max(0, min(left, width - across)), max(0, top - down)
            pen.rectangle((x, y, x + across, y + down), fill=colour)
            is_light = np.dot(colour, [0.3, 0.6, 0.1]) > 128
            pen.text((x + line / 2, y), text, "black" if is_light else "white", font)
    return np.asarray(image)
