"""What earlier months carry into a tenant's bill: adjustments, vouchers and the balance."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

from goodflops.billing.month import FreshMonth, empty_bill, with_lines
from goodflops.billing.result import CARRIED, Balance, Bill, Billing, Paid
from goodflops.model.charges import Line, Month, vat_of
from goodflops.model.rounding import rounded
from goodflops.spec import units
from goodflops.spec.cluster import Cluster
from goodflops.spec.formats import coin_digits


class Account:
    """One tenant's bills so far, oldest first."""

    def __init__(self, cluster: Cluster, tenant: str, history: Sequence[Billing]) -> None:
        self.tenant, self.terms, self.digits = tenant, cluster.terms_of(tenant), coin_digits(cluster.currency or "")
        self.earlier = {month.month: bill for month in history for bill in month.bills if bill.tenant == tenant}
        self.lines = [line for bill in self.earlier.values() for line in bill.lines]

    def bill(self, month: FreshMonth, closed: Mapping[str, FreshMonth]) -> Bill:
        """`closed` has the months to adjust, as they come out today."""
        bill = month.bills.get(self.tenant) or empty_bill(self.tenant, self.terms)
        lines = [*bill.lines, *filter(None, (self._adjustment(bill, name, fresh) for name, fresh in closed.items()))]
        left = self._vouchers_left(month.span)
        lines += self._vouchers(bill, lines, left, month.span)
        bill = with_lines(bill, lines)
        lasting = (amount for amount, end_s in left.values() if end_s > month.span.end_s)
        return replace(
            bill,
            balance=self._balance(bill, month.span),
            vouchers_left=self._coins(sum(lasting, Decimal(0))) if left else None,
        )

    def _coins(self, amount: Decimal) -> Decimal:
        return rounded(Fraction(amount), self.digits)

    def _adjustment(self, bill: Bill, name: str, fresh: FreshMonth) -> Line | None:
        then, now = (
            found or empty_bill(self.tenant, self.terms)
            for found in (self.earlier.get(name), fresh.bills.get(self.tenant))
        )
        adjusted = [line for line in self.lines if (line.kind, line.reference) == ("adjustment", name)]
        billed = [*(line for line in then.lines if line.kind not in CARRIED), *adjusted]
        net, vat = now.net - sum(line.net for line in billed), now.vat - sum(line.vat for line in billed)
        hours = now.job_gpu_hours - then.job_gpu_hours - sum(line.quantity or 0 for line in adjusted)
        if not (net or vat):
            return None
        amount, span = net + vat * bill.includes_vat, (fresh.span.start_s, fresh.span.end_s)
        return Line(
            "adjustment", *span, amount, None, hours or None, "gpu_hour" if hours else None, None, name, net, vat
        )

    def _vouchers_left(self, month: Month) -> dict[str, tuple[Decimal, float]]:
        """Return what is left of each voucher that serves the month, and its end, the first to expire first."""
        left, seen = {}, Counter[str]()
        for voucher in self.terms.vouchers:
            # A voucher is known by its start, so that its amount and end can be changed.
            seen[day := f"{voucher.start:%Y-%m-%d}"] += 1
            name = day + f" #{seen[day]}" * (seen[day] > 1)
            used = -sum(line.amount for line in self.lines if (line.kind, line.reference) == ("voucher", name))
            end_s = units.epoch_s(voucher.end, month.zone) if voucher.end else math.inf
            if units.epoch_s(voucher.start, month.zone) < month.end_s and end_s > month.start_s:
                left[name] = max(self._coins(voucher.amount) - used, Decimal(0)), end_s
        return dict(sorted(left.items(), key=lambda item: item[1][1]))

    def _vouchers(
        self, bill: Bill, lines: list[Line], left: dict[str, tuple[Decimal, float]], month: Month
    ) -> list[Line]:
        """Take the vouchers off a bill, and `left`. The VAT falls as if it had been worked out after them."""
        due, tax = (sum((getattr(line, key) for line in lines), Decimal(0)) for key in ("amount", "vat"))
        found = []
        for name, amount in list(self._uses(due, left)):
            after = due - amount
            change = (
                vat_of(after, self.terms.vat, self.digits) - vat_of(due, self.terms.vat, self.digits) if after else -tax
            )
            net = -amount - change * bill.includes_vat
            found.append(Line("voucher", month.start_s, month.end_s, -amount, reference=name, net=net, vat=change))
            due, tax = after, tax + change
            if name in left:
                left[name] = left[name][0] - amount, left[name][1]
        return found

    def _uses(self, due: Decimal, left: Mapping[str, tuple[Decimal, float]]) -> Iterator[tuple[str, Decimal]]:
        """A bill that adjustments take below zero refunds to the vouchers that paid, not in cash."""
        used: dict[str, Decimal] = {}
        for line in (line for line in reversed(self.lines) if line.kind == "voucher"):
            used[line.reference or ""] = used.get(line.reference or "", Decimal(0)) - line.amount
        for name, most in ((name, amount) for name, (amount, _) in left.items()) if due > 0 else used.items():
            if amount := max(min(due, most), -most):
                due -= amount
                yield name, amount

    def _balance(self, bill: Bill, month: Month) -> Balance | None:
        if not self.terms.model_fields_set & {"payments", "opening_balance"}:
            return None
        paid = [Paid(units.epoch_s(one.date, month.zone), self._coins(one.amount)) for one in self.terms.payments]
        before = self._coins(self.terms.opening_balance) + sum(one.amount for one in paid if one.at_s < month.start_s)
        before -= sum(earlier.total for earlier in self.earlier.values())
        last = next(reversed(self.earlier.values()), None)
        opening = last.balance.closing if last and last.balance else before
        own = sorted((one for one in paid if month.start_s <= one.at_s < month.end_s), key=lambda one: one.at_s)
        return Balance(opening, own, before - opening, before + sum(one.amount for one in own) - bill.total)
