"""Made-up machines with real models of CPU, and the kernel's source that has their event tables."""

import json
from pathlib import Path

from vm import cache

import perfev

from support.hosts import MadeUpMachine

# `make kernel-source` puts it there.
KERNEL_SOURCE = cache.location() / "linux-simpmu/tree"
KERNEL_TABLES = KERNEL_SOURCE / "tools/perf/pmu-events/arch"


def x86_cpuinfo(vendor, family, model, stepping=1):
    fields = {"vendor_id": vendor, "cpu family": family, "model": model, "model name": "any", "stepping": stepping}
    return "processor\t: 0\n" + "".join(f"{name}\t: {value}\n" for name, value in fields.items())


def arm_cpuinfo(*parts, variant=0):
    fields = f"CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: {variant:#x}\nCPU revision\t: 2\n"
    return "\n".join(f"processor\t: {cpu}\n{fields}CPU part\t: {part:#x}\n" for cpu, part in enumerate(parts))


# The formats are those of the kernel's drivers.
_EVENT_AND_UMASK = {"event": "config:0-7", "umask": "config:8-15"}
_X86 = _EVENT_AND_UMASK | {"edge": "config:18", "inv": "config:23", "cmask": "config:24-31"}
INTEL_CORE = _X86 | {"offcore_rsp": "config1:0-63", "ldlat": "config1:0-15", "frontend": "config1:0-23"}
_AMD_CORE = _X86 | {"event": "config:0-7,32-35"}
_AMD_L3 = _EVENT_AND_UMASK | {"enallslices": "config:46", "enallcores": "config:47", "sliceid": "config:48-50"}
_AMD_L3 |= {"threadmask": "config:56-57"}
_AMD_DF = {"event": "config:0-7,32-37", "umask": "config:8-15,24-27"}
_AMD_UMC = {"event": "config:0-7", "rdwrmask": "config:8-9"}
_ZEN_4 = {"cpu": _AMD_CORE, "amd_l3": _AMD_L3, "amd_df": _AMD_DF, "amd_umc_0": _AMD_UMC, "amd_umc_1": _AMD_UMC}
_IIO = _EVENT_AND_UMASK | {"ch_mask": "config:36-47", "fc_mask": "config:48-50"}


def _uncore(names, umask="8-15"):
    return {f"uncore_{name}": _EVENT_AND_UMASK | {"umask": f"config:{umask}"} for name in names.split()}


# By the folder of each one's tables: its cpuinfo, and the format of each of its PMUs.
MODELS = {
    "x86/skylakex": (
        x86_cpuinfo("GenuineIntel", 6, 0x55, 4),
        {"cpu": INTEL_CORE | {"any": "config:21"}}
        | {"uncore_iio_0": _EVENT_AND_UMASK | {"ch_mask": "config:36-43", "fc_mask": "config:44-46"}}
        | _uncore("cha_0 cha_1 imc_0 imc_1 irp_0 m2m_0 m3upi_0 pcu ubox")
        | _uncore("upi_0", "8-15,32-43,45-55"),
    ),
    "x86/icelakex": (
        x86_cpuinfo("GenuineIntel", 6, 0x6A),
        {"cpu": INTEL_CORE, "uncore_iio_0": _IIO}
        | _uncore("imc_0 imc_1 irp_0 m2pcie_0 m3upi_0 pcu ubox imc_free_running_0 iio_free_running_0")
        | _uncore("cha_0 cha_1", "8-15,32-57")
        | _uncore("m2m_0", "8-15,32-39")
        | _uncore("upi_0", "8-15,32-55"),
    ),
    "x86/sapphirerapids": (
        x86_cpuinfo("GenuineIntel", 6, 0x8F),
        {"cpu": INTEL_CORE, "uncore_iio_0": _IIO}
        | _uncore("imc_0 imc_1 irp_0 m2pcie_0 m2m_0 m2hbm_0 mchbm_0 m3upi_0 upi_0 mdf_0 pcu ubox", "8-15,32-55")
        | _uncore("cxlcm_0 cxldp_0 iio_free_running_0")
        | _uncore("cha_0 cha_1", "8-15,32-63"),
    ),
    "x86/alderlake": (
        x86_cpuinfo("GenuineIntel", 6, 0x97),
        {"cpu_core": INTEL_CORE, "cpu_atom": INTEL_CORE}
        | _uncore("imc_0 imc_1 imc_free_running_0 imc_free_running_1 clock")
        | {"uncore_arb_0": _X86},
    ),
    "x86/amdzen3": (
        x86_cpuinfo("AuthenticAMD", 25, 0x01),
        {"cpu": _AMD_CORE, "amd_l3": _AMD_L3, "amd_df": _EVENT_AND_UMASK | {"event": "config:0-7,32-35,59-60"}},
    ),
    "x86/amdzen4": (x86_cpuinfo("AuthenticAMD", 25, 0x11), _ZEN_4),
    "x86/amdzen5": (x86_cpuinfo("AuthenticAMD", 26, 0x02), _ZEN_4),
    "arm64/arm/neoverse-n2-v2": (arm_cpuinfo(0xD49, 0xD49), {"armv8_pmuv3_0": {"event": "config:0-15"}}),
    "powerpc/power10": (
        "processor\t: 0\ncpu\t\t: POWER10 (raw)\nrevision\t: 2.0 (pvr 0080 0200)\n",
        {"cpu": {"event": "config:0-59"}},
    ),
}
_CPUS_OF_CORE_PMU = {"cpu_core": "0", "cpu_atom": "1", "armv8_pmuv3_0": "0-1"}


def machine_with(root, model):
    cpuinfo, formats = MODELS[model]
    machine = MadeUpMachine(root).packages([0, 1]).write("proc/cpuinfo", cpuinfo)
    for number, (name, terms) in enumerate(formats.items(), 10):
        if name in _CPUS_OF_CORE_PMU:
            machine.pmu(name, 4 if name == "cpu_core" else number, format=terms, cpus=_CPUS_OF_CORE_PMU[name])
        elif name == "cpu":
            machine.pmu(name, 4, format=terms)
        else:
            machine.pmu(name, number, format=terms, cpumask="0")
    return machine


def host_with(root, model, tables=KERNEL_TABLES):
    return perfev.Host(machine_with(root, model).root, tables=tables)


def write_tables(folder, files):
    """Made-up tables, from the text or the list of entries of each file."""
    for name, content in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return Path(folder)
