//! Programs with the flow that csmith does not make: irreducible loops, computed jumps, calls through
//! pointers, tail calls and deep recursion. Their pointers lead to all three kinds of memory.
//!
//! `a` and `b` differ by lane. `u` starts alike in all, and stays so only while lanes keep together.

use npu_tests::Random;

const PARAMETERS: &str = "uint32_t a, uint32_t b, uint32_t u, uint32_t depth, uint32_t *memory";
const MORE_PARAMETERS: &str = "uint32_t c, uint32_t d, uint32_t e, uint32_t f, uint64_t g";

struct Generator {
    random: Random,
    functions: u64,
    /// Of the function that is being written.
    labels: u64,
    is_entry: bool,
    /// It may pass a pointer to shared memory on.
    shares: bool,
}

pub fn generate(seed: u64) -> String {
    let mut random = Random::new(seed);
    let (functions, shares) = (1 + random.below(4), random.below(3) != 0);
    let mut generator = Generator { random, functions, labels: 0, is_entry: false, shares };
    let names = Vec::from_iter((0..functions).map(|index| format!("f{index}")));
    let mut source = format!(
        "typedef uint32_t function({PARAMETERS});
        static function {0}, *const table[] = {{{0}}};
        static uint32_t fuel[LANES], in_device[LANES][4];
        SHARED uint32_t first[LANES][4];
        SHARED uint32_t second[LANES][4];
        __attribute__((noinline)) static uint32_t many({PARAMETERS}, {MORE_PARAMETERS}) {{
            return a & 1 ? f0(c, d, u, depth, memory) + (g >> 7) : mix(e, f) + b;
        }}
        static __typeof__(many) *volatile all_many[] = {{many, many}};\n",
        names.join(", ")
    );
    for name in &names {
        let body = generator.body();
        source += &format!(
            "static uint32_t {name}({PARAMETERS}) {{\n{body}end: return mix(a, b) + u;\n}}\n"
        );
    }
    generator.is_entry = true;
    let body = generator.body();
    source
        + &format!(
            "ENTRY {{
            uint32_t a = mix(LANE, common), b = LANE, u = common, depth = 39, *memory = in_device[LANE];
            for (int at = 0; at < 4; at++) first[LANE][at] = second[LANE][at] = at;
            for (int round = 0; round < ROUNDS; round++) {{
                fuel[LANE] = 150;
                {{ {body} end:; }}
                b += MEET();
            }}
            results[LANE] = mix(mix(a, b), u + first[LANE][1] + second[LANE][2] + memory[3]);
        }}\n"
        )
}

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.random.below(choices.len() as u64) as usize]
    }

    fn label(&mut self) -> String {
        format!("l{}", self.random.below(self.labels))
    }

    fn body(&mut self) -> String {
        self.labels = 2 + self.random.below(7);
        // Without an array, the linker follows the frame's words like registers.
        let local =
            self.pick(&["*local = in_device[LANE]", "*local = memory", "local[4] = {a, 1, 2, 3}"]);
        let mut text = format!("uint32_t turns = {}, {local};\n", 4 + self.random.below(24));
        for label in 0..self.labels {
            text += &format!("l{label}: if (turns-- == 0) goto end;\n");
            text.extend((0..1 + self.random.below(3)).map(|_| self.statement(2)));
        }
        text
    }

    fn condition(&mut self) -> String {
        let (value, shift) = (self.pick(&["a", "b", "u", "u", "(a ^ u)"]), self.random.below(24));
        let test = self.pick(&[
            "% 2",
            "% 3 == 0",
            "% 8 < 7",
            "% 16 > turns",
            "% 4 && b % 3",
            "% 2 || a % 5 == 0",
        ]);
        format!("({value} >> {shift}) {test}")
    }

    fn pointer(&mut self) -> String {
        let [left, right] = [(); 2].map(|()| match self.shares {
            true => {
                self.pick(&["memory", "local", "first[LANE]", "second[LANE]", "in_device[LANE]"])
            }
            false => self.pick(&["memory", "local", "in_device[LANE]"]),
        });
        match self.random.below(12) {
            0 if self.shares => "((uint32_t(*[])[4]){first, second})[a % 2][LANE]".to_owned(),
            0..6 => left.to_owned(),
            _ => format!("({} ? {left} : {right})", self.condition()),
        }
    }

    fn call(&mut self) -> String {
        let arguments = format!("b, a, u, depth - 1, {}", self.pointer());
        match self.random.below(7) {
            0 => format!("many({arguments}, a, 2, b, 4, (uint64_t)a << 20)"),
            1 => format!("all_many[b % 2]({arguments}, b, 2, a, 4, (uint64_t)b << 9)"),
            2 | 3 => format!("table[{} % {}]({arguments})", self.pick(&["a", "u"]), self.functions),
            _ => format!("f{}({arguments})", self.random.below(self.functions)),
        }
    }

    fn statement(&mut self, nesting: u32) -> String {
        const MAY_CALL: &str = "depth && fuel[LANE] && fuel[LANE]--";
        let (number, condition) = (self.random.word() as u32, self.condition());
        let (chooser, target) = (self.pick(&["a", "b", "u"]), self.pick(&["a", "a", "b"]));
        let labels = [(); 3].map(|()| self.label());
        let [first, second, third] = &labels;
        let kinds = if nesting == 0 { 15 } else { 20 };
        let inner = |this: &mut Self| this.statement(nesting - 1);
        let text = match self.random.below(kinds) {
            0 | 1 => format!("{target} = mix({target}, {number}u + u);"),
            2 => format!("u = mix(u, {number}u);"),
            3 | 4 => format!("if ({condition}) goto {first};"),
            5 => format!("if ({condition}) {{ u += {number}u; goto end; }}"),
            6 => format!(
                "if ({condition}) {{ static void *const to[] = {{&&{first}, &&{second}, &&{third}}}; goto *to[{chooser} % 3]; }}"
            ),
            7 if number.is_multiple_of(4) => format!(
                "if ({condition}) {{ static const int to[] = {{&&{first} - &&{third}, &&{second} - &&{third}}}; \
                 goto *(&&{third} + to[{chooser} % 2]); }}"
            ),
            7 | 8 => format!("if ({MAY_CALL}) {target} ^= {};", self.call()),
            9 if !self.is_entry => format!("if (({condition}) && {MAY_CALL}) return {};", self.call()),
            9 | 10 => format!("{}[{chooser} % 4] += a; b ^= {}[b % 4];", self.pointer(), self.pointer()),
            11 => format!("{target} += (uint32_t)((a % 1000 + 0.5) / (b % 77 + 1) * 1000);"),
            12 => format!("{target} += (uint32_t)__builtin_floorf(({condition} ? a % 999 : 1.5f) / 7);"),
            13 => format!("{target} += ((uint64_t)a << b % 32) / (b | 1) % 1000003;"),
            14 if number.is_multiple_of(4) => {
                "{ volatile uint32_t *more = __builtin_alloca(4 + b % 8 * 4); more[b % 8] = a; a = mix(more[b % 8], u); }".to_owned()
            }
            14 => format!("u = {condition} ? u : {number}u;"),
            15 | 16 => format!("if ({condition}) {{ {} }} else {{ {} }}", inner(self), inner(self)),
            17 | 18 => format!(
                "for (uint32_t left = {chooser} % 5; left; left--) {{ {} if ({condition}) {}; {} }}",
                inner(self),
                self.pick(&["break", "continue"]),
                inner(self)
            ),
            _ => {
                let case = |case| format!("case {case}: {} {}", inner(self), self.pick(&["break;", "break;", ""]));
                format!("switch ({chooser} % 8) {{ {} default: goto {first}; }}", String::from_iter((0..6).map(case)))
            }
        };
        text + "\n"
    }
}
