import { render } from "preact";
import "uplot/dist/uPlot.min.css";
import "./styles/theme.css";
import "./styles/page.css";
import "./styles/charts.css";
import { App } from "./app";
import { followTheme } from "./ui/theme";

followTheme();
const root = document.getElementById("app");
if (root) render(<App />, root);
