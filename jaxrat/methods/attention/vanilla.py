from jaxrat.families.attention import RECIPE as RECIPE
