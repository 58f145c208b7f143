"""Translation of interface text, and formatting of sizes and durations."""

from qgis.PyQt.QtCore import QCoreApplication


def tr(text: str) -> str:
    """Return the translation of `text`."""
    return QCoreApplication.translate("BuildingDamage", text)


def format_size(megabytes: float) -> str:
    """Format a size in MB or GB."""
    return (
        tr("{:.1f} GB").format(megabytes / 1000) if megabytes >= 1000 else tr("{:.0f} MB").format(megabytes)
    )


def format_duration(seconds: float) -> str:
    """Format an estimated duration, rounded to 10 seconds, a minute or a tenth of an hour."""
    if seconds < 55:
        return tr("{} s").format(max(10, round(seconds / 10) * 10))
    if seconds < 5400:
        return tr("{} min").format(round(seconds / 60))
    return tr("{:.1f} h").format(seconds / 3600)
