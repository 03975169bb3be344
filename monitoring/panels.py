"""The parts that both dashboards are made of.

The SDK prefers Grafana's v2 model, and warns of it. The classic one is what older Grafanas can provision too.
"""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

_SOURCE = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAG = "reconciler"


def board(
    uid: str, title: str, variables: Sequence[dashboard.QueryVariable], panels: Sequence[Builder[models.Panel]]
) -> models.Dashboard:
    """The panels fill rows of 24 columns, in order."""
    siblings = dashboard.DashboardLink("reconciler").type(models.DashboardLinkType.DASHBOARDS).tags([_TAG])
    builder = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags([_TAG])
        .time("now-6h", "now")
        .refresh("30s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(siblings.keep_time(True).include_vars(True))
        .variables([dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"), *variables])
    )
    for number, panel in enumerate(panels, 1):
        panel.build().id_val = number  # Links to a panel need one, and the SDK gives none.
        builder.with_panel(panel)
    return builder.build()


def variable(label: str, series: str) -> dashboard.QueryVariable:
    """A choice among the values of a label. `All` also matches series without that label."""
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(_SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(models.VariableOption(text="All", value="$__all"))
    )


def number(title: str, about: str, expr: str, *, above_zero: str, width: int, zero: str = "green") -> stat.Panel:
    """One figure as of now. `zero` and `above_zero` are its colours."""
    steps = [models.Threshold(None, zero), models.Threshold(1, above_zero)]
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .datasource(_SOURCE)
        .with_target(_query(expr).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(styles.BigValueGraphMode.NONE)
        .color_mode(styles.BigValueColorMode.VALUE)
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
        .decimals(0)
        .span(width)
        .height(4)
    )


def graph(title: str, about: str, unit: str, lines: Mapping[str, str], width: int = 8) -> timeseries.Panel:
    """`lines` has a query for each legend."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    queries = zip(ascii_uppercase, lines.items(), strict=False)
    return (
        timeseries.Panel()
        .title(title)
        .description(about)
        .datasource(_SOURCE)
        .targets([_query(expr).ref_id(ref).range().legend_format(name) for ref, (name, expr) in queries])
        .unit(unit)
        .min(0)
        .fill_opacity(10)
        .legend(legend.placement(styles.LegendPlacement.BOTTOM))
        .span(width)
        .height(8)
    )


def times(
    title: str, about: str, timestamps: str, labels: Sequence[str], *, column: str, empty: str, width: int
) -> table.Panel:
    """A row for each series of `timestamps`, oldest first, which shows its labels and how long ago that was."""
    columns = {label: label.capitalize() for label in labels} | {"Value": column}
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(columns)},
        "renameByName": columns,
    }
    milliseconds = f"1000 * max by ({', '.join(labels)}) ({timestamps})"
    return (
        table.Panel()
        .title(title)
        .description(about)
        .datasource(_SOURCE)
        .with_target(_query(milliseconds).instant().format(PromQueryFormat.TABLE))
        .with_transformation(models.DataTransformerConfig("organize", options=layout))
        .override_by_name(column, [models.DynamicConfigValue("unit", "dateTimeFromNow")])
        .show_header(True)
        .sort_by([common.TableSortByFieldState().display_name(column).desc(False)])
        .filterable(True)
        .no_value(empty)
        .span(width)
        .height(9)
    )


def _query(expr: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(_SOURCE).ref_id("A").expr(expr)
