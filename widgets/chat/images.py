"""Makes the user's own pictures small enough to send and to keep."""

import base64
from functools import lru_cache

from PySide6.QtCore import QBuffer, QMimeData, QSize, Qt
from PySide6.QtGui import QImage, QImageReader, QPainter, QPixmap

from elbowroom.app.common.errors import Problem

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")
THUMBNAIL = QSize(120, 80)
_LONGEST_SIDE = 1536


def images_in(data: QMimeData) -> list[str | QImage]:
    files: list[str | QImage] = [path for url in data.urls() if (path := url.toLocalFile()).lower().endswith(SUFFIXES)]
    return files or ([QImage(data.imageData())] if data.hasImage() and not data.text().strip() else [])


def as_address(source: str | QImage) -> str:
    if isinstance(source, str):
        reader = QImageReader(source)
        reader.setAutoTransform(True)
        image = reader.read()
    else:
        image = source
    if image.isNull():
        raise Problem(
            f"{source if isinstance(source, str) else 'That'} cannot be read as an image.", "Choose a PNG or JPEG file."
        )
    if max(image.width(), image.height()) > _LONGEST_SIDE:
        image = _within(image, QSize(_LONGEST_SIDE, _LONGEST_SIDE))
    flat, buffer = QImage(image.size(), QImage.Format.Format_RGB32), QBuffer()
    flat.fill(Qt.GlobalColor.white)  # JPEG would make what is transparent black
    with QPainter(flat) as painter:
        painter.drawImage(flat.rect(), image)
    flat.save(buffer, "JPEG", 90)  # type: ignore[call-overload]
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.data().data()).decode()}"


def thumbnail(address: str) -> QPixmap:
    return QPixmap.fromImage(_small(address))


@lru_cache(64)
def _small(address: str) -> QImage:
    image = _within(QImage.fromData(base64.b64decode(address.partition(",")[2])), THUMBNAIL * 2)
    image.setDevicePixelRatio(2)
    return image


def _within(image: QImage, size: QSize) -> QImage:
    return image.scaled(size, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation)
