"""The fields of the Gregorian calendar, from days since 1970.

They use arithmetic alone, so the same lines run on NumPy arrays, build an ONNX graph, and stand in an equation.
"""

from typing import Protocol, Self, TypeVar


class Arithmetic(Protocol):
    def __add__(self, other: Self | float, /) -> Self: ...
    def __sub__(self, other: Self | float, /) -> Self: ...
    def __mul__(self, other: Self | float, /) -> Self: ...
    def __floordiv__(self, other: float, /) -> Self: ...
    def __mod__(self, other: float, /) -> Self: ...


Days = TypeVar("Days", bound=Arithmetic)


def calendar(days: Days) -> dict[str, Days]:
    """The fields of a whole day. Years are counted from March, which puts the leap day last."""
    since_year_0 = days + 719468
    century = (since_year_0 * 4 + 3) // 146097
    of_century = (since_year_0 * 4 + 3) % 146097 // 4
    year = century * 100 + (of_century * 4 + 3) // 1461
    from_march = (of_century * 4 + 3) % 1461 // 4
    months = (from_march * 5 + 2) // 153
    month = (months + 2) % 12 + 1
    day = from_march - (months * 153 + 2) // 5 + 1
    weekday = (days + 3) % 7
    ahead = months // 10  # 1 in January and February
    coming = year + ahead
    leap_day = coming // 4 - year // 4 - (coming // 100 - year // 100) + (coming // 400 - year // 400)
    days_left = (months * 153 + 155) // 5 - months // 11 * (leap_day * -1 + 2) - from_march - 1

    # Easter, in days from 1 March, by the anonymous Gregorian algorithm.
    golden = coming % 19
    age = coming // 100
    moon = (golden * 19 + age - age // 4 - (age - (age + 8) // 25 + 1) // 3 + 15) % 30
    to_sunday = (age % 4 * 2 + coming % 100 // 4 * 2 - moon - coming % 4 + 32) % 7
    easter = moon + to_sunday - (golden + moon * 11 + to_sunday * 22) // 451 * 7 + 21
    return {
        "weekday": weekday,
        "day": day,
        "month": month,
        "day_of_year": from_march - ahead * 365 + 60,  # as in a year without a leap day
        "month_and_day": (month - 1) * 31 + day - 1,
        "nth_weekday": ((month - 1) * 7 + weekday) * 5 + (day - 1) // 7,
        "last_weekday": ((month - 1) * 7 + weekday) * 5 + days_left // 7,
        "from_easter": from_march - ahead * (leap_day + 365) - easter,
    }
