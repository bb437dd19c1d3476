"""The project's Dagster definitions, with an ordinary pandas asset downstream. `replay ui` loads this file."""

from pathlib import Path

import dagster as dg
from dagster_duckdb import DuckDBResource

import replay_pipeline

ROOT = Path(__file__).parent


@dg.asset(key_prefix="shop", group_name="shop", deps=[dg.AssetKey(["shop", "daily_revenue"])], kinds={"pandas"})
def revenue_report(context: dg.AssetExecutionContext, shop_warehouse: DuckDBResource) -> None:
    """Published revenue by day and region, as a spreadsheet."""
    with shop_warehouse.get_connection() as connection:
        revenue = connection.sql("SELECT _partition AS day, region, revenue FROM daily_revenue").df()
    report = revenue.pivot(index="day", columns="region", values="revenue").sort_index()
    file = ROOT / "revenue_report.csv"
    report.to_csv(file, float_format="%.2f")
    context.add_asset_metadata({"file": dg.MetadataValue.path(file), "dagster/row_count": len(report)})


defs = dg.Definitions.merge(
    replay_pipeline.build_definitions(ROOT),
    dg.Definitions(
        assets=[revenue_report],
        jobs=[dg.define_asset_job("shop_report", [revenue_report])],
        executor=dg.in_process_executor,
    ),
)
