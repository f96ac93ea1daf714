// The service's messages name a request's fields and the command's options. This says where the page has them.

const PLACES = [
  [/drop[_-]missing/, 'tick "Leave out rows with missing values"'],
  [/\bcoords\b|--levels/, 'use "Order of labels"'],
  [/--decimal|decimal=|`decimal`|--encoding|encoding=|`encoding`/, 'open "How the file is read"'],
  [/--column|columns=/, 'use "Columns, where not named like the inputs"'],
  [/"folds"/, "compare by leaving out a tenth of the rows at a time"],
  [/"at"/, 'choose the column under "Of", and fill in "At the values"'],
];

export function withAdvice(text) {
  const [, place] = PLACES.find(([sign]) => sign.test(text)) ?? [];
  return place ? `${text} On this page, ${place}.` : text;
}
