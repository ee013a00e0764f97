"""One report for every command: a terminal table, JSON, or a self-contained HTML page."""

from daypart.batch.reporting.content import BarPlot as BarPlot
from daypart.batch.reporting.content import Cell as Cell
from daypart.batch.reporting.content import Column as Column
from daypart.batch.reporting.content import Estimate as Estimate
from daypart.batch.reporting.content import Headline as Headline
from daypart.batch.reporting.content import LinePlot as LinePlot
from daypart.batch.reporting.content import Plot as Plot
from daypart.batch.reporting.content import RadarPlot as RadarPlot
from daypart.batch.reporting.content import Section as Section
from daypart.batch.reporting.content import Table as Table
from daypart.batch.reporting.report import Report as Report
