// The proposed columns, each with a name and a type to change, and its first values as they would be stored.

import { READINGS } from "../../file/readings";
import type { Dialect } from "../../file/source";
import type { Survey, SurveyedColumn } from "../../file/survey";
import { readingOf } from "../../file/target";
import { count, shorten } from "../../format";
import { type Column, Table } from "../../ui/table";
import type { Job } from "./job";

export function Columns({ job, survey, dialect }: { job: Job; survey: Survey; dialect: Dialect }) {
  const labelOf = ({ index, proposed }: SurveyedColumn) => job.edits.value[index]?.reading ?? proposed;

  function values(column: SurveyedColumn) {
    const label = labelOf(column);
    if (label === null) return <p class="doubt">{column.remark} Choose its type.</p>;
    const misfit = column.misfits[label];
    if (misfit) {
      return (
        <p class="doubt">
          “{misfit.value}” on line {count(misfit.line)} does not fit that type.
        </p>
      );
    }
    return (
      <>
        <div class="examples">
          {column.examples.map((value) => (
            <code key={value}>{shorten(readingOf(dialect, label).read(value) ?? "", 40)}</code>
          ))}
        </div>
        {label === column.proposed && column.remark && <p class="muted">{column.remark}</p>}
      </>
    );
  }

  const columns: Column<SurveyedColumn>[] = [
    { title: "In the file", cell: ({ header }) => shorten(header, 40) },
    {
      title: "Column",
      cell: ({ index, name }) => (
        <input
          aria-label={`Name of column ${index + 1}`}
          value={job.edits.value[index]?.name ?? name}
          onInput={(event) => job.edit(index, { name: event.currentTarget.value })}
        />
      ),
    },
    {
      title: "Type",
      cell: (column) => (
        <select
          aria-label={`Type of column ${column.index + 1}`}
          value={labelOf(column) ?? ""}
          onChange={(event) => job.edit(column.index, { reading: event.currentTarget.value })}
        >
          {labelOf(column) === null && <option value="">choose…</option>}
          {[true, false].map((fits) => (
            <optgroup key={fits} label={fits ? "Fits every value" : "Does not fit"}>
              {READINGS[dialect.format]
                .filter(({ label }) => !column.misfits[label] === fits)
                .map(({ label }) => (
                  <option key={label} value={label}>
                    {label}
                  </option>
                ))}
            </optgroup>
          ))}
        </select>
      ),
    },
    { title: "Stored as", class: "prose", cell: values },
  ];
  return <Table label="Columns" columns={columns} rows={survey.columns} />;
}
