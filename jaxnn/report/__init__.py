"""A model as HTML: one page to send to a colleague, and a table for notebooks."""

from jaxnn.report.page import notebook_html, write_report

__all__ = ["notebook_html", "write_report"]
