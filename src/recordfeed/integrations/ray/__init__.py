"""Ray Data: a Datasource that cuts files and prunes columns, and a Datasink that commits as a job.

The workers need recordfeed, and must reach the data by the same paths.
"""

from recordfeed.integrations.ray._sink import Datasink, write
from recordfeed.integrations.ray._source import Datasource, read

__all__ = ["Datasink", "Datasource", "read", "write"]
