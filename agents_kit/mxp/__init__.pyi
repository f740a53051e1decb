from ._audit import audit_observer as audit_observer
from ._codec import Frame as Frame
from ._codec import decode as decode
from ._codec import encode as encode
from ._listen import listen as listen
