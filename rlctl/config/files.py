"""Reads config files as people save them."""

import io
from pathlib import Path

import yaml
from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from rlctl.errors import UsageError


class FileConfigSource(file_config_source.FileConfigSource):  # Hydra's registry needs this name
    """Reads a config file. Hydra's own reader misses `# @package` after a byte-order mark."""

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        if not file.is_file():
            return super().load_config(config_path)  # for the error that Hydra expects
        try:
            text = file.read_text("utf-8-sig")
            config, header = OmegaConf.load(io.StringIO(text)), self._get_header_dict(text)
        except UnicodeDecodeError:
            raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        except yaml.MarkedYAMLError as error:
            raise UsageError(f"{file}, {_explained(error, text)}.") from None
        except (yaml.YAMLError, ValueError, OSError) as error:
            raise UsageError(f"{file}: {str(error).splitlines()[0]}") from None
        if not isinstance(config, DictConfig):
            raise UsageError(f"{file} must hold settings as key: value lines.")
        group = config_path.rpartition("/")[0].partition("/")[0]
        if group == "experiment" or group in config:  # its keys can only be meant from the top
            header["package"] = header["package"] or "_global_"
        return ConfigResult(self.provider, f"{self.scheme()}://{self.path}", config, header)


def use_own_reader() -> None:
    Plugins.instance()  # registers Hydra's reader, which this one then replaces
    SourcesRegistry.instance().types["file"] = FileConfigSource


def _explained(error: yaml.MarkedYAMLError, text: str) -> str:
    began = error.context_mark if "while scanning" in str(error.context) else None
    mark = began or error.problem_mark  # an open quote is noticed far from where it is
    number = mark.line if mark else 0
    line = text.split("\n")[number]  # as a repr, a tab or a no-break space can be seen
    shown = f", in {line!r}" if line else ""
    return f"line {number + 1}: {error.problem}{shown}"
