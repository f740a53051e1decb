from ._ingest_values import IngestProgress as IngestProgress
from ._ingest_values import IngestReport as IngestReport
from ._ingest_values import KnowledgeSource as KnowledgeSource
from ._ingest_values import KnowledgeSourceInfo as KnowledgeSourceInfo
from ._values import KnowledgeHit as KnowledgeHit
from ._values import KnowledgePolicy as KnowledgePolicy
from ._values import KnowledgeScope as KnowledgeScope
