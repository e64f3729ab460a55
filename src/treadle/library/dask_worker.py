"""The task that is one Dask worker. Its keys come on standard input, so no command line or file shows them."""

import asyncio
import json
import sys

from distributed import Nanny, Security


async def main() -> None:
    orders = json.load(sys.stdin)
    security = Security(require_encryption=True, **orders.pop("keys"))
    async with Nanny(security=security, **orders) as nanny:
        await nanny.finished()


if __name__ == "__main__":
    asyncio.run(main())
