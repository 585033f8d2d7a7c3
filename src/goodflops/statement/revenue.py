"""A window's revenue: from the tenants' terms where there are any, else its hours at the list price."""

from collections import defaultdict
from decimal import Decimal

from goodflops.model.rounding import apportion, to_coin
from goodflops.spec.formats import coin_digits
from goodflops.statement.context import Context
from goodflops.statement.metering import charge_tenants
from goodflops.statement.result import Revenue, Window


def revenue_of(context: Context, window: Window) -> Revenue | None:
    cluster = context.cluster
    by_the_month = cluster.sales.contracts or any(
        cluster.sales_value(pool, "price_per_node_month") for pool in cluster.pools
    )
    if by_the_month and not context.leases:
        context.warn("only_hourly_revenue")
    found = cluster.currency and (_by_terms(context, window) if context.has_terms else _at_list_price(context))
    if found and cluster.sales.sold_share is not None:
        context.assume("sold_share_unused")
    return found or None


def _by_terms(context: Context, window: Window) -> Revenue | None:
    sums: dict[str, Decimal] = defaultdict(Decimal)
    unpriced = set()
    for charged in charge_tenants(context, window):
        for line in charged.priced.lines:
            sums[charged.tariff.tenant] += line.net
        if charged.priced.unpriced_hours or charged.priced.unpriced_leases:
            unpriced.add(charged.tariff.tenant)
    if unpriced and (sums or context.leases):
        context.warn("revenue_left_out", names=sorted(unpriced))
    if not sums:
        return None
    context.assume("revenue_by_terms")
    by_tenant = {name: float(sums[name]) for name in sorted(sums, key=lambda name: -sums[name])}
    return Revenue(context.cluster.currency or "", float(sum(sums.values())), by_tenant)


def _at_list_price(context: Context) -> Revenue | None:
    cluster = context.cluster
    unpriced = [pool for pool in cluster.pools if cluster.price_per_gpu_hour(pool) is None]
    if len(unpriced) == len(cluster.pools) and cluster.sales.price_per_gpu_hour is None:
        return None
    if unpriced:
        context.assume("pools_not_sold", pools=unpriced)
    context.assume("revenue_less_lost" if cluster.sales.lost_hours_billed is False else "revenue_at_list_price")
    query = "SELECT tenant, coalesce(sum(revenue), 0) AS total FROM usage GROUP BY 1 ORDER BY total DESC, 1"
    exact, digits = dict(context.workspace.rows(query)), coin_digits(cluster.currency or "")
    total = to_coin(sum(exact.values()), digits)
    return Revenue(cluster.currency or "", total, apportion(total, exact, digits))
