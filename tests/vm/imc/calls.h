/* The numbers of the firmware's calls. */
#define START_CPU 41
#define XSCOM_WRITE 66
#define REINIT_CPUS 70
#define IMC_COUNTERS_INIT 149
#define IMC_COUNTERS_START 150
#define IMC_COUNTERS_STOP 151
#define SET_POWERCAP 153
