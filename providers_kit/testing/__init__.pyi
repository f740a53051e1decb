from ._embedder import HashEmbedder as HashEmbedder
from ._embedder import check_embedder as check_embedder
from ._provider import ProviderConformance as ProviderConformance
from ._scripted import ScriptedModel as ScriptedModel
from ._scripted import call as call
from ._scripted import check_request as check_request
