"""Small PDF files, made on the spot."""

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def write_pdf(path, *pages, password=None, algorithm="RC4-128"):
    """A page of None has a drawing and no text, as a scan has."""
    writer = PdfWriter()
    font = _named(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        stream.set_data(b"0 0 600 800 re f" if text is None else f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = _named(Font=_named(F1=font))
        page.replace_contents(stream)
        page.compress_content_streams()
    if password is not None:
        writer.encrypt(password, "owner", algorithm=algorithm)
    writer.write(path)
    return path


def _named(**entries):
    return DictionaryObject({NameObject(f"/{name}"): value for name, value in entries.items()})
