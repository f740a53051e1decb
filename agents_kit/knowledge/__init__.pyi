from ._values import KnowledgeHit as KnowledgeHit
from ._values import KnowledgePolicy as KnowledgePolicy
from ._values import KnowledgeScope as KnowledgeScope
