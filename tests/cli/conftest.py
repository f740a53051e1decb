from tests.local.machine import fake as fake
from tests.local.machine import machine as machine
