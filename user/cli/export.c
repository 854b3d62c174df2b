#include "export/export.h"
#include "cli/commands.h"

int command_export(const struct options *options)
{
	static int (*const writers[])(struct reader *, struct whole_file *) = {
		[EXPORT_INSIGHT] = export_insight,
		[EXPORT_CSV] = export_csv,
		[EXPORT_PPROF] = export_pprof,
		[EXPORT_PERFETTO] = export_perfetto,
		[EXPORT_TORCH_SNAPSHOT] = export_torch_snapshot,
	};
	enum file_kind kind = options->format == EXPORT_INSIGHT ? FILE_DATABASE :
			      options->format == EXPORT_CSV	? FILE_CSV_DUMP :
								  FILE_OTHER;
	struct whole_file out;
	struct reader *reader;
	int err = whole_file__open(&out, options->output, kind, &options->inputs);

	if (err)
		return EXIT_FAILED;
	reader = reader__new(&options->inputs);
	err = whole_file__close(&out, writers[options->format](reader, &out));
	reader__free(reader);
	return err ? EXIT_FAILED : EXIT_CLEAN;
}
