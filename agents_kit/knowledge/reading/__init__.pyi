from ._document import Block as Block
from ._document import Document as Document
from ._formats import reader_version as reader_version
from ._read import read_document as read_document
from ._refusals import MAX_FILE_BYTES as MAX_FILE_BYTES
