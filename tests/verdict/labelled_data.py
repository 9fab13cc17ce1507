"""Seeded predictions with their labels, for which the field's libraries gave the scores in test_labelled.py."""

import numpy as np


def classification():
    random = np.random.RandomState(1)
    truth = random.randint(0, 7, 300)
    return (random.standard_normal((300, 7)) + 1.5 * np.eye(7)[truth]).astype(np.float32), truth


def segmentation():
    random = np.random.RandomState(2)
    truth = random.randint(0, 4, (6, 8, 8))
    scores = random.standard_normal((6, 8, 8, 5)) + 2 * np.eye(5)[truth]
    truth[random.rand(6, 8, 8) < 0.1] = 255
    return np.moveaxis(scores, -1, 1).astype(np.float32), truth.astype(np.uint8)


def texts():
    return ["kitten", "a b", "", "naïve café", "x"], ["sitting", "a, b", "abc", "naive café", "x"]


def detection(pictures=12):
    """Rows of x1, y1, x2, y2 and three scores in a frame of 32x32, and COCO's JSON for pictures of 128x64."""
    random = np.random.RandomState(3)
    rows, annotations = np.zeros((pictures, 12, 7), np.float32), []
    for picture in range(pictures):
        for box in range(random.randint(0, 5)):
            corner, size, kind = random.uniform(0, 16, 2), random.uniform(6, 16, 2), random.randint(3)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": picture + 100,
                    "category_id": [2, 5, 90][kind],
                    "bbox": (np.append(corner, size) * [4, 2, 4, 2]).tolist(),
                    "area": float(size.prod() * 8),
                    "iscrowd": int(random.rand() < 0.15),
                }
            )
            for guess in range(3):
                rows[picture, 3 * box + guess, :4] = np.append(corner, corner + size) + random.normal(0, 0.4 + guess, 4)
                rows[picture, 3 * box + guess, 4 + (kind + guess // 2) % 3] = random.uniform(0.31, 1 - guess / 5)
    images = [{"id": at + 100, "file_name": f"{at}.png", "width": 128, "height": 64} for at in range(pictures)]
    categories = [{"id": 90, "name": "bus"}, {"id": 2, "name": "cat"}, {"id": 5, "name": "dog"}]
    return rows, {"images": images, "annotations": annotations, "categories": categories}
